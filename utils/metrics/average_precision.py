"""COCO's average precision and recall, overall and per class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats
from utils.metrics.matching import AREA_RANGES, IGNORED, IOU_THRESHOLDS, TRUE_POSITIVE, Matches

RECALL_POINTS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1001)  # tried in search of the best F1
RECALL_LIMITS = (1, 10, 100, np.inf)  # detections per image and class; the last is all that were scored
ALL_SIZES, SIZES = 0, {"small": 1, "medium": 2, "large": 3}  # rows of AREA_RANGES
IOU_50, IOU_75 = 0, 5  # indices into IOU_THRESHOLDS


def summarize(matches: Sequence[Matches], names: Sequence[str]) -> dict[str, Any]:
    """The metrics of `val.py --json`. A metric is None where there is no label to measure it by."""
    # Equal confidences are ranked by image id, as pycocotools does.
    matches = sorted(matches, key=lambda image: (isinstance(image.image_id, str), image.image_id))
    ap, ar, label_counts = _ap_and_ar(matches, len(names))
    precision, recall = confidence_curves(matches, len(names))
    best_f1 = int(np.nansum(f1_scores(precision, recall), axis=0).argmax())  # an index into CONFIDENCES
    classes_in_images = np.concatenate([np.unique(image.scored_label_classes) for image in matches])
    image_counts = np.bincount(classes_in_images, minlength=len(names))

    def main_metrics(classes: int | slice) -> dict[str, float | None]:
        return {
            "precision": _mean(precision[classes, best_f1]),
            "recall": _mean(recall[classes, best_f1]),
            "map50": _mean(ap[classes, ALL_SIZES, IOU_50]),
            "map75": _mean(ap[classes, ALL_SIZES, IOU_75]),
            "map50_95": _mean(ap[classes, ALL_SIZES]),
        }

    by_class = {}
    for class_id, name in enumerate(names):
        counts = {"images": int(image_counts[class_id]), "boxes": int(label_counts[class_id, ALL_SIZES])}
        by_class[name] = counts | main_metrics(class_id)
    return {
        "images": len(matches),
        "boxes": int(label_counts[:, ALL_SIZES].sum()),
        **main_metrics(slice(None)),
        **{f"map_{size}": _mean(ap[:, area]) for size, area in SIZES.items()},
        **{f"mar{limit}": _mean(ar[:, ALL_SIZES, index]) for index, limit in enumerate(RECALL_LIMITS[:-1])},
        **{f"mar_{size}": _mean(ar[:, area, -1]) for size, area in SIZES.items()},
        "best_f1_conf": round(float(CONFIDENCES[best_f1]), 3),
        "classes": by_class,
    }


def _ap_and_ar(matches: Sequence[Matches], class_count: int) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """By class and area range: AP at each IoU threshold, recall at each of RECALL_LIMITS, and the number of labels."""
    confidence = np.concatenate([image.confidence for image in matches])
    classes = np.concatenate([image.classes for image in matches])
    rank = np.concatenate([image.rank for image in matches])
    outcome = np.concatenate([image.outcome for image in matches])
    order = np.lexsort((-confidence, classes))
    class_starts = np.searchsorted(classes[order], np.arange(class_count + 1))

    label_classes = np.concatenate([image.label_classes for image in matches])
    label_counts = np.zeros((class_count, len(AREA_RANGES)), np.int64)
    np.add.at(label_counts, label_classes, np.concatenate([image.label_is_scored for image in matches]))

    ap = np.full((class_count, len(AREA_RANGES), len(IOU_THRESHOLDS)), np.nan)
    ar = np.full((class_count, len(AREA_RANGES), len(RECALL_LIMITS)), np.nan)
    for class_id, area in zip(*np.nonzero(label_counts), strict=True):
        rows = order[class_starts[class_id] : class_starts[class_id + 1]]
        label_count = label_counts[class_id, area]
        outcomes = outcome[rows, area].T  # (T, D)
        ap[class_id, area] = [average_precision(at_threshold, label_count) for at_threshold in outcomes]
        for index, limit in enumerate(RECALL_LIMITS):
            true_positives = (outcomes[:, rank[rows] < limit] == TRUE_POSITIVE).sum(axis=1)  # (T,)
            ar[class_id, area, index] = true_positives.mean() / label_count
    return ap, ar, label_counts


def average_precision(outcomes: NDArray[np.int8], label_count: int) -> float:
    """The mean of the precision envelope at 101 recalls. `outcomes` is of one class, most confident first."""
    # Only a true positive raises the recall, so the curve needs a point only there.
    detections_so_far = np.flatnonzero(outcomes[outcomes != IGNORED] == TRUE_POSITIVE) + 1
    true_positives = np.arange(1, len(detections_so_far) + 1)
    precision = np.append(true_positives / detections_so_far, 0)  # 0 for a recall that is never reached
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(true_positives / label_count, RECALL_POINTS)].mean())


def confidence_curves(matches: Sequence[Matches], class_count: int) -> tuple[Floats, Floats]:
    """Precision and recall at IoU 0.5, each (classes, CONFIDENCES). A class with no label has NaN."""
    confidence = np.concatenate([image.confidence for image in matches])
    classes = np.concatenate([image.classes for image in matches])
    outcome = np.concatenate([image.outcome[:, ALL_SIZES, IOU_50] for image in matches])
    label_classes = np.concatenate([image.scored_label_classes for image in matches])
    label_counts = np.bincount(label_classes, minlength=class_count)[:, None]
    bins = classes * len(CONFIDENCES) + np.maximum(np.searchsorted(CONFIDENCES, confidence) - 1, 0)

    def count_above_confidences(selected: NDArray[np.bool_]) -> NDArray[np.intp]:
        histogram = np.bincount(bins[selected], minlength=class_count * len(CONFIDENCES)).reshape(class_count, -1)
        return histogram[:, ::-1].cumsum(axis=1)[:, ::-1]

    true_positives = count_above_confidences(outcome == TRUE_POSITIVE)
    precision = true_positives / np.maximum(count_above_confidences(outcome != IGNORED), 1)
    recall = true_positives / np.maximum(label_counts, 1)
    return np.where(label_counts > 0, precision, np.nan), np.where(label_counts > 0, recall, np.nan)


def f1_scores(precision: Floats, recall: Floats) -> Floats:
    return 2 * precision * recall / (precision + recall + 1e-12)


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
