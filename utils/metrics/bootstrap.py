"""How much mAP would vary with another draw of val images."""

from collections.abc import Sequence

import numpy as np

from utils.core.boxes import Floats
from utils.metrics.matching import IOU_THRESHOLDS, Matches

DRAWS = 300
CELLS_AT_ONCE = 2_000_000


def resampled_counts(images: int) -> Floats:
    """(DRAWS, images): how often each image is in each draw. Always the same, so that two models are paired."""
    return np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), DRAWS).astype(np.float32)


def weighted_map(matches: Sequence[Matches], counts: Floats) -> Floats:
    """The mAP50-95 of each row of `counts`; NaN for one with no label."""
    image = np.repeat(np.arange(len(matches)), [len(each.confidence) for each in matches])
    conf, cls = (np.concatenate([getattr(each, name) for each in matches]) for name in ("confidence", "classes"))
    outcome = np.concatenate([each.outcome[:, 0] for each in matches])  # (D, T)
    labels = [each.true_cls[each.true_scored[:, 0]] for each in matches]
    true_image, true_cls = np.repeat(np.arange(len(matches)), list(map(len, labels))), np.concatenate(labels)
    order = np.lexsort((-conf, cls))
    sums, classes = np.zeros((2, len(counts)))
    for class_id in np.unique(true_cls):
        totals = counts @ np.bincount(true_image[true_cls == class_id], minlength=len(matches))
        rows = order[slice(*np.searchsorted(cls[order], [class_id, class_id + 1]))]
        rows = rows[: np.flatnonzero((outcome[rows] == 1).any(axis=1)).max(initial=-1) + 1]  # the rest change nothing
        step = max(CELLS_AT_ONCE // max(len(rows), 1), 1)
        for part in (slice(start, start + step) for start in range(0, len(counts), step)):
            sums[part] += _mean_ap(counts[part][:, image[rows]], outcome[rows], totals[part])
        classes += totals > 0
    return np.divide(sums, classes, out=np.full_like(sums, np.nan), where=classes > 0)


def _mean_ap(weights: Floats, outcome: np.ndarray, totals: Floats) -> Floats:
    """(R, D) weights and (D, T) outcomes of one class's ranked detections -> (R,)."""
    claims, result = weights.cumsum(axis=1), np.zeros(len(weights))
    for outcomes in outcome.T:
        places, ignored = np.flatnonzero(outcomes == 1), np.flatnonzero(outcomes == 0)
        hits = weights[:, places].cumsum(axis=1, dtype=np.float64)
        unscored = np.pad(weights[:, ignored].cumsum(axis=1), ((0, 0), (1, 0)))[:, np.searchsorted(ignored, places)]
        precision = hits / np.maximum(claims[:, places] - unscored, 1)
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        # Each hit serves the recall points, of COCO's 101, that it is the first to reach.
        points = np.floor(100 * hits / np.maximum(totals[:, None], 1) + 1e-9) + 1
        result += (envelope * np.diff(points, axis=1, prepend=0)).sum(axis=1) / 101
    return result / len(IOU_THRESHOLDS)


def interval(draws: Floats) -> tuple[float, float]:
    """95%."""
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)
