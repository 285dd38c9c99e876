"""What is wrong with each detection, and what each kind of error costs, after TIDE (arXiv 2008.08115).

Detections are matched in order of confidence, so a verdict holds at every threshold that keeps its detection.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from utils.core.boxes import Floats, areas, intersections, overlaps
from utils.core.instances import Instances
from utils.labels.records import Record
from utils.metrics.average_precision import average_precision

KINDS = ("hit", "class", "location", "both", "duplicate", "background", "missed")
HIT, CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
FOUND_IOU, NEAR_IOU = 0.5, 0.1


@dataclass(frozen=True)
class Verdicts:
    """One image's D detections, most confident first, and its G labels. Crowds are in neither."""

    record: Record
    found: Instances
    kind: NDArray[np.int8]  # (D,)
    label: NDArray[np.int64]  # (D,) the one that it hit, or else overlaps most; -1 for background
    iou: Floats  # (D,) with that label
    true_xyxy: Floats  # (G, 4)
    true_cls: NDArray[np.int64]  # (G,)
    hit_conf: Floats  # (G,) of the detection that hit it; 0 for none
    seen_conf: Floats  # (G,) the same, but a box of the wrong class counts too. Up to this, it is not `missed`.

    def error_count(self, threshold: float) -> int:
        return int(
            ((self.kind != HIT) & (self.found.confidence > threshold)).sum() + (self.seen_conf <= threshold).sum()
        )


def judge(found: Instances, record: Record) -> Verdicts:
    found = found[np.argsort(-found.confidence, kind="stable")]
    found = found.with_columns(confidence=found.confidence.astype(np.float64))
    truth, classes = record.labels.boxes_xyxy[~record.labels.crowd], record.labels.classes[~record.labels.crowd]
    # A last column for the background, which wins where no label comes near.
    iou = np.hstack([overlaps(found.boxes_xyxy.astype(np.float64), truth), np.full((len(found), 1), NEAR_IOU - 1e-9)])
    same = found.classes[:, None] == np.append(classes, -1)
    label, rows = (iou + 1e-10 * same).argmax(axis=1), np.arange(len(found))
    close, right = iou[rows, label] >= FOUND_IOU, same[rows, label]
    conditions = [label == len(truth), close & right, close, right]
    kind = np.select(conditions, [BACKGROUND, DUPLICATE, CLASS, LOCATION], BOTH).astype(np.int8)

    hit_conf, free = np.zeros(len(truth)), np.where(same & (iou >= FOUND_IOU), iou, 0)
    for row in np.flatnonzero(free.any(axis=1)):
        if free[row, best := free[row].argmax()]:
            kind[row], label[row], hit_conf[best], free[:, best] = HIT, best, found.confidence[row], 0

    in_crowd = (
        intersections(found.boxes_xyxy, record.labels.boxes_xyxy[record.labels.crowd])
        >= FOUND_IOU * areas(found.boxes_xyxy)[:, None]
    )
    kept = (kind == HIT) | ~(in_crowd & (found.classes[:, None] == record.labels.classes[record.labels.crowd])).any(
        axis=1
    )
    background = kind == BACKGROUND
    overlap, label = np.where(background, 0, iou[rows, label]), np.where(background, -1, label)
    seen_conf, confused = hit_conf.copy(), kept & (kind == CLASS)
    np.maximum.at(seen_conf, label[confused], found.confidence[confused])
    return Verdicts(record, found[kept], kind[kept], label[kept], overlap[kept], truth, classes, hit_conf, seen_conf)


def confusions(verdicts: Sequence[Verdicts], class_count: int, threshold: float) -> NDArray[np.int64]:
    """(N, 2) pairs of a predicted and a true class, one for each detection and each miss. `class_count` is none."""
    pairs = []
    for each in verdicts:
        true = np.append(each.true_cls, class_count)[np.where(each.kind <= CLASS, each.label, -1)]
        pairs.append(np.c_[each.found.classes, true][each.found.confidence > threshold])
        pairs.append(np.c_[np.full_like(each.true_cls, class_count), each.true_cls][each.seen_conf <= threshold])
    return np.concatenate(pairs)


def error_costs(verdicts: Sequence[Verdicts], class_count: int) -> dict[str, float]:
    """The mAP50 that would be gained if each kind alone were put right. The gains do not add up."""
    starts = np.cumsum([0, *(len(each.true_cls) for each in verdicts)])
    label = np.concatenate([each.label + start for each, start in zip(verdicts, starts, strict=False)])
    kind, true_cls, hit_conf = (
        np.concatenate([getattr(each, key) for each in verdicts]) for key in ("kind", "true_cls", "hit_conf")
    )
    conf, cls = (np.concatenate([getattr(each.found, key) for each in verdicts]) for key in ("confidence", "classes"))
    order = np.argsort(-conf, kind="stable")
    label, kind, cls = label[order], kind[order], cls[order]
    totals = np.bincount(true_cls, minlength=class_count)

    def score(outcomes: NDArray[np.int8], classes: NDArray[np.int64], counts: NDArray[np.intp]) -> float:
        by_class = np.argsort(classes, kind="stable")
        parts = np.split(outcomes[by_class], np.searchsorted(classes[by_class], np.arange(1, class_count)))
        return float(np.mean([average_precision(parts[each], max(counts[each], 1)) for each in np.flatnonzero(totals)]))

    outcomes = np.where(kind == HIT, 1, -1).astype(np.int8)
    base, costs, unexplained = score(outcomes, cls, totals), {}, hit_conf == 0
    for number in (CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND):
        fixed, classes = np.where(kind == number, 0, outcomes).astype(np.int8), cls.copy()
        if number in (CLASS, LOCATION):  # the most confident on each label that nothing hit becomes a hit
            rows = np.flatnonzero(kind == number)
            rows = rows[hit_conf[label[rows]] == 0]
            rows = rows[np.unique(label[rows], return_index=True)[1]]
            fixed[rows], classes[rows], unexplained[label[rows]] = 1, true_cls[label[rows]], False
        costs[KINDS[number]] = score(fixed, classes, totals) - base
    seen = totals - np.bincount(true_cls[unexplained], minlength=class_count)
    return costs | {"missed": score(outcomes, cls, seen) - base}
