"""How much of a score, or of a difference of two, is the luck of the val images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats
from utils.metrics.average_precision import ALL_SIZES
from utils.metrics.matching import IGNORED, IOU_THRESHOLDS, TRUE_POSITIVE, Matches

DRAWS = 300
CELLS_AT_ONCE = 2_000_000  # draws times detections; this bounds the memory


def map_interval(matches: Sequence[Matches]) -> tuple[float, float]:
    """The middle 95% of mAP50-95, over draws of the images with replacement."""
    chances = np.full(len(matches), 1 / len(matches))
    counts = np.random.default_rng(0).multinomial(len(matches), chances, DRAWS).astype(np.float32)
    low, high = np.nanpercentile(weighted_map(matches, counts), [2.5, 97.5])
    return float(low), float(high)


def chance_difference(first: Sequence[Matches], second: Sequence[Matches]) -> float:
    """The standard deviation of two models' difference in mAP50-95, if they were equally good.

    Then it would not matter whose detections an image has, so the two trade those of half the images, at random.
    A bootstrap would not do: it sees no luck in a class that has one image, and so finds a difference far too often.
    """
    is_traded = np.random.default_rng(0).integers(2, size=(DRAWS // 2, len(first))).astype(np.float32)
    counts = np.block([[1 - is_traded, is_traded], [is_traded, 1 - is_traded]])
    of_first, of_second = weighted_map([*_ranked(first), *_ranked(second)], counts).reshape(2, -1)
    return float(np.sqrt(np.mean((of_second - of_first) ** 2)))


def _ranked(matches: Sequence[Matches]) -> list[Matches]:
    """Each confidence becomes minus its rank, since two models' confidences have different scales."""
    ascending = np.sort(np.concatenate([image.confidence for image in matches]))
    ranks = [len(ascending) - ascending.searchsorted(image.confidence) for image in matches]
    return [replace(image, confidence=-rank.astype(float)) for image, rank in zip(matches, ranks, strict=True)]


def weighted_map(matches: Sequence[Matches], counts: Floats) -> Floats:
    """The mAP50-95 of each draw, from its row of `counts`, which has each image's. A draw with no label has NaN."""
    image_ids = np.arange(len(matches))
    image_of_detection = np.repeat(image_ids, [len(image.confidence) for image in matches])
    confidence = np.concatenate([image.confidence for image in matches])
    classes = np.concatenate([image.classes for image in matches])
    outcome = np.concatenate([image.outcome[:, ALL_SIZES] for image in matches])  # (D, T)
    labels_by_image = [image.scored_label_classes for image in matches]
    image_of_label = np.repeat(image_ids, [len(labels) for labels in labels_by_image])
    label_classes = np.concatenate(labels_by_image)

    order = np.lexsort((-confidence, classes))
    sorted_classes = classes[order]
    ap_sums, class_counts = np.zeros((2, len(counts)))
    for class_id in np.unique(label_classes):
        label_counts = counts @ np.bincount(image_of_label[label_classes == class_id], minlength=len(matches))
        first, end = np.searchsorted(sorted_classes, [class_id, class_id + 1])
        rows = order[first:end]
        # What comes after the last true positive does not change the AP.
        last_true_positive = np.flatnonzero((outcome[rows] == TRUE_POSITIVE).any(axis=1)).max(initial=-1)
        rows = rows[: last_true_positive + 1]
        draws_at_once = max(CELLS_AT_ONCE // max(len(rows), 1), 1)
        for start in range(0, len(counts), draws_at_once):
            draws = slice(start, start + draws_at_once)
            ap_sums[draws] += _mean_ap(counts[draws][:, image_of_detection[rows]], outcome[rows], label_counts[draws])
        class_counts[label_counts > 0] += 1
    return np.divide(ap_sums, class_counts, out=np.full_like(ap_sums, np.nan), where=class_counts > 0)


def _mean_ap(weights: Floats, outcome: NDArray[np.int8], label_counts: Floats) -> Floats:
    """One class's AP50-95 in each draw, from (draws, D) weights and (D, T) outcomes, most confident first."""
    detections_so_far = weights.cumsum(axis=1)
    ap_sums = np.zeros(len(weights))
    for at_threshold in outcome.T:
        hits, ignored = np.flatnonzero(at_threshold == TRUE_POSITIVE), np.flatnonzero(at_threshold == IGNORED)
        true_positives = weights[:, hits].cumsum(axis=1, dtype=np.float64)
        ignored_so_far = np.pad(weights[:, ignored].cumsum(axis=1), ((0, 0), (1, 0)))
        scored_so_far = detections_so_far[:, hits] - ignored_so_far[:, np.searchsorted(ignored, hits)]
        precision = true_positives / np.maximum(scored_so_far, 1)
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        # Of COCO's 101 recall points, each true positive counts for those that it is the first to reach.
        points_reached = np.floor(100 * true_positives / np.maximum(label_counts[:, None], 1) + 1e-9) + 1
        ap_sums += (envelope * np.diff(points_reached, axis=1, prepend=0)).sum(axis=1) / 101
    return ap_sums / len(IOU_THRESHOLDS)
