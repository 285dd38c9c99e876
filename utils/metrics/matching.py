"""Match one image's detections to its labels, by COCO's rules."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, areas
from utils.core.instances import Instances
from utils.datasets.labels.records import Record
from utils.tasks.task import BOXES, Task

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, -1, 0  # the outcomes of a detection
PAIRS_AT_ONCE = 20_000  # of a detection and a label

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Matches:
    """Shapes: D detections, L labels, A area ranges, T IoU thresholds."""

    image_id: int | str
    confidence: Floats  # (D,)
    classes: NDArray[np.int64]  # (D,)
    rank: NDArray[np.int64]  # (D,) within the image and class; 0 is the most confident
    outcome: NDArray[np.int8]  # (D, A, T): TRUE_POSITIVE, FALSE_POSITIVE or IGNORED
    label_classes: NDArray[np.int64]  # (L,)
    label_is_scored: NDArray[np.bool_]  # (L, A): it is no crowd, it has its shape, and its area is in the range

    @property
    def scored_label_classes(self) -> NDArray[np.int64]:
        """The class of each label that is scored, whatever its size."""
        return self.label_classes[self.label_is_scored[:, 0]]


def match(detections: Instances, record: Record, max_scored: int | None = None, task: Task = BOXES) -> Matches:
    """Only the `max_scored` most confident detections of each class are matched. None is COCO's limit."""
    max_scored = max_scored or task.max_scored
    detections = record.scored(detections)
    detections = detections[np.lexsort((-detections.confidence, detections.classes))]
    rank = np.arange(len(detections)) - np.searchsorted(detections.classes, detections.classes)
    detections, rank = detections[rank < max_scored], rank[rank < max_scored]

    labels = record.labels
    is_scored = _in_area_ranges(labels.area) & ~task.unscored(labels)[:, None]  # (L, A)
    outcome = _unmatched_outcomes(detections)
    for rows, columns in _blocks(detections.classes, labels.classes):
        block_found, block_labels = detections[rows], labels[columns]
        iou = task.similarity(block_found, block_labels)
        iou[block_found.classes[:, None] != block_labels.classes] = 0
        can_match = iou.max(axis=1, initial=0) >= IOU_THRESHOLDS[0]
        took_scored, took_any = _match_greedily(iou[can_match], is_scored[columns], block_labels.crowd)
        rows = rows[can_match]
        outcome[rows] = np.select([took_scored, took_any], [TRUE_POSITIVE, IGNORED], outcome[rows])
    return Matches(record.image_id, detections.confidence, detections.classes, rank, outcome, labels.classes, is_scored)


def _blocks(found_classes: NDArray[np.int64], label_classes: NDArray[np.int64]) -> Iterator[tuple[Indices, Indices]]:
    """The detections and labels to compare at once: all of them, or in a dense image, where that is slow, a class."""
    if len(found_classes) * len(label_classes) <= PAIRS_AT_ONCE:
        yield np.arange(len(found_classes)), np.arange(len(label_classes))
        return
    for class_id in np.unique(label_classes):
        yield np.flatnonzero(found_classes == class_id), np.flatnonzero(label_classes == class_id)


def _unmatched_outcomes(detections: Instances) -> NDArray[np.int8]:
    """(D, A, T). A detection that matches nothing is a false positive only in the area ranges that it falls in."""
    object_areas = detections.area if "area" in detections else areas(detections.boxes_xyxy.astype(np.float64))
    outcome = np.where(_in_area_ranges(object_areas), FALSE_POSITIVE, IGNORED).astype(np.int8)
    return np.repeat(outcome[..., None], len(IOU_THRESHOLDS), axis=2)


def _in_area_ranges(object_areas: Floats) -> NDArray[np.bool_]:
    return (object_areas[:, None] >= AREA_RANGES[:, 0]) & (object_areas[:, None] <= AREA_RANGES[:, 1])


def _match_greedily(
    iou: Floats, is_scored: NDArray[np.bool_], is_crowd: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Each detection in turn takes the free label that it overlaps most.

    Returns two (D, A, T) arrays: whether it took a scored label, and whether it took any label.
    """
    took_scored = np.zeros((len(iou), len(AREA_RANGES), len(IOU_THRESHOLDS)), np.bool_)
    took_any = took_scored.copy()
    is_free = np.ones((iou.shape[1], *took_scored.shape[1:]), np.bool_)  # (L, A, T)
    for row, overlaps in enumerate(iou):
        candidates = np.flatnonzero(overlaps >= IOU_THRESHOLDS[0])
        best_first = candidates[np.argsort(overlaps[candidates], kind="stable")[::-1]].tolist()  # ties: the later wins
        for wants_scored in (True, False):  # any scored label comes before any that is not scored
            for label in best_first:
                takes = (
                    is_free[label]
                    & ~took_any[row]
                    & (is_scored[label, :, None] == wants_scored)
                    & (overlaps[label] >= IOU_THRESHOLDS)
                )
                took_any[row] |= takes
                if not is_crowd[label]:  # a crowd can match any number of detections
                    is_free[label] &= ~takes
            if wants_scored:
                took_scored[row] = took_any[row]
    return took_scored, took_any
