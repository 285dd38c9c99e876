"""COCO's average precision and recall, overall and per class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.boxes import Floats
from utils.metrics.matching import AREA_RANGES, IOU_THRESHOLDS, MAX_PER_CLASS, Matches

RECALL_POINTS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1001)  # tried in search of the best F1
RECALL_LIMITS = (1, 10, MAX_PER_CLASS, np.inf)  # the last is all that were scored
SIZES = {"small": 1, "medium": 2, "large": 3}  # rows of AREA_RANGES


def summarize(matches: Sequence[Matches], names: Sequence[str]) -> dict[str, Any]:
    """The figures of `val.py --json`. One with no labels to measure it by is None."""
    # Equal confidences are ranked by image id, as pycocotools does.
    matches = sorted(matches, key=lambda each: (isinstance(each.image_id, str), each.image_id))
    conf, cls, rank, outcome, true_cls, true_scored = (
        np.concatenate([getattr(each, name) for each in matches])
        for name in ("confidence", "classes", "rank", "outcome", "true_cls", "true_scored")
    )
    order = np.lexsort((-conf, cls))
    bounds = np.searchsorted(cls[order], np.arange(len(names) + 1))

    ap = np.full((len(names), len(AREA_RANGES), len(IOU_THRESHOLDS)), np.nan)
    ar = np.full((len(names), len(AREA_RANGES), len(RECALL_LIMITS)), np.nan)
    totals = np.zeros((len(names), len(AREA_RANGES)), np.int64)
    np.add.at(totals, true_cls, true_scored)
    for class_id, area in zip(*np.nonzero(totals), strict=True):
        rows, total = order[bounds[class_id] : bounds[class_id + 1]], totals[class_id, area]
        outcomes = outcome[rows, area].T  # (T, D)
        ap[class_id, area] = [average_precision(each, total) for each in outcomes]
        ar[class_id, area] = [(outcomes[:, rank[rows] < limit] == 1).sum(1).mean() / total for limit in RECALL_LIMITS]

    precision, recall = confidence_curves(matches, len(names))
    best = int(np.nansum(f1_scores(precision, recall), axis=0).argmax())
    images = np.bincount(
        np.concatenate([np.unique(each.true_cls[each.true_scored[:, 0]]) for each in matches]), minlength=len(names)
    )

    def figures(classes: int | slice) -> dict[str, float | None]:
        return {
            "precision": _mean(precision[classes, best]),
            "recall": _mean(recall[classes, best]),
            "map50": _mean(ap[classes, 0, 0]),
            "map75": _mean(ap[classes, 0, 5]),
            "map50_95": _mean(ap[classes, 0]),
        }

    return {
        "images": len(matches),
        "boxes": int(totals[:, 0].sum()),
        **figures(slice(None)),
        **{f"map_{size}": _mean(ap[:, area]) for size, area in SIZES.items()},
        **{f"mar{limit}": _mean(ar[:, 0, index]) for index, limit in enumerate(RECALL_LIMITS[:-1])},
        **{f"mar_{size}": _mean(ar[:, area, -1]) for size, area in SIZES.items()},
        "best_f1_conf": round(float(CONFIDENCES[best]), 3),
        "classes": {
            name: {"images": int(images[index]), "boxes": int(totals[index, 0]), **figures(index)}
            for index, name in enumerate(names)
        },
    }


def average_precision(outcomes: NDArray[np.int8], total: int) -> float:
    """The precision envelope's mean over 101 recalls. Only hits raise the recall, so only they need a point."""
    places = np.flatnonzero(outcomes[outcomes != 0] == 1) + 1
    hits = np.arange(1, len(places) + 1)
    envelope = np.maximum.accumulate(np.append(hits / places, 0)[::-1])[::-1]
    return float(envelope[np.searchsorted(hits / total, RECALL_POINTS)].mean())


def confidence_curves(matches: Sequence[Matches], class_count: int) -> tuple[Floats, Floats]:
    """(classes, CONFIDENCES) twice: precision and recall at IoU 0.5 above each confidence. NaN with no labels."""
    conf, cls = (np.concatenate([getattr(each, name) for each in matches]) for name in ("confidence", "classes"))
    outcome = np.concatenate([each.outcome[:, 0, 0] for each in matches])
    labels = np.concatenate([each.true_cls[each.true_scored[:, 0]] for each in matches])
    totals = np.bincount(labels, minlength=class_count)[:, None]
    slots = cls * len(CONFIDENCES) + np.maximum(np.searchsorted(CONFIDENCES, conf) - 1, 0)
    hits, claims = (
        np.bincount(slots[mask], minlength=class_count * len(CONFIDENCES))
        .reshape(class_count, -1)[:, ::-1]
        .cumsum(1)[:, ::-1]
        for mask in (outcome == 1, outcome != 0)
    )
    known = np.where(totals > 0, 1, np.nan)
    return known * hits / np.maximum(claims, 1), known * hits / np.maximum(totals, 1)


def f1_scores(precision: Floats, recall: Floats) -> Floats:
    return 2 * precision * recall / (precision + recall + 1e-12)


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
