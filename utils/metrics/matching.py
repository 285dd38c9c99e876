"""Match one image's detections to its labels, by COCO's rules."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from utils.core.boxes import Floats, areas, intersections
from utils.core.instances import Instances
from utils.labels.records import Record

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
MAX_PER_CLASS = 100  # detections that COCO scores per image and class


@dataclass(frozen=True)
class Matches:
    """Shapes: D detections, G labels, A area ranges, T IoU thresholds."""

    image_id: int | str
    confidence: Floats  # (D,)
    classes: NDArray[np.int64]  # (D,)
    rank: NDArray[np.int64]  # (D,) within the image and class; 0 is the most confident
    outcome: NDArray[np.int8]  # (D, A, T): 1 is a hit, -1 a false alarm, 0 not scored
    true_cls: NDArray[np.int64]  # (G,)
    true_scored: NDArray[np.bool_]  # (G, A)


def match(detections: Instances, record: Record, max_scored: int = MAX_PER_CLASS) -> Matches:
    detections = detections[np.lexsort((-detections.confidence, detections.classes))]
    rank = np.arange(len(detections)) - np.searchsorted(detections.classes, detections.classes)
    detections, rank = detections[rank < max_scored], rank[rank < max_scored]

    boxes = detections.boxes_xyxy.astype(np.float64)
    box_areas = areas(boxes)
    scored = _in_ranges(record.labels.area) & ~record.labels.crowd[:, None]  # (G, A)
    outcome = np.repeat(-_in_ranges(box_areas).astype(np.int8)[..., None], len(IOU_THRESHOLDS), axis=2)
    for class_id in np.unique(record.labels.classes):
        rows, labels = np.flatnonzero(detections.classes == class_id), np.flatnonzero(record.labels.classes == class_id)
        truth, crowd = record.labels.boxes_xyxy[labels], record.labels.crowd[labels]
        shared = intersections(boxes[rows], truth)  # (detections, labels)
        # Against a crowd, the overlap is the share of the detection that lies inside it.
        union = np.where(crowd, box_areas[rows, None], box_areas[rows, None] + areas(truth) - shared)
        iou = shared / np.maximum(union, 1e-300)
        near = iou.max(axis=1, initial=0) >= IOU_THRESHOLDS[0]
        if near.any():
            hit, matched = _match_greedily(iou[near], scored[labels], crowd)
            outcome[rows[near]] = np.where(matched, hit, outcome[rows[near]])
    return Matches(
        record.image_id, detections.confidence, detections.classes, rank, outcome, record.labels.classes, scored
    )


def _in_ranges(box_areas: Floats) -> NDArray[np.bool_]:
    return (box_areas[:, None] >= AREA_RANGES[:, 0]) & (box_areas[:, None] <= AREA_RANGES[:, 1])


def _match_greedily(
    iou: Floats, scored: NDArray[np.bool_], crowd: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """In order of confidence, each detection takes the free label that it overlaps most.

    -> (D, A, T) twice: whether it took a scored label, and whether it took any.
    """
    hit = np.zeros((len(iou), len(AREA_RANGES), len(IOU_THRESHOLDS)), np.bool_)
    matched = hit.copy()
    free = np.ones((iou.shape[1], *hit.shape[1:]), np.bool_)  # (G, A, T)
    for row, overlaps in enumerate(iou):
        labels = np.flatnonzero(overlaps >= IOU_THRESHOLDS[0])
        labels = labels[np.argsort(overlaps[labels], kind="stable")[::-1]].tolist()  # of equals, the later wins
        for wanted in (True, False):  # any scored label comes before any that is not
            for label in labels:
                takes = (
                    free[label]
                    & ~matched[row]
                    & (scored[label, :, None] == wanted)
                    & (overlaps[label] >= IOU_THRESHOLDS)
                )
                matched[row] |= takes
                if not crowd[label]:
                    free[label] &= ~takes
            if wanted:
                hit[row] = matched[row]
    return hit, matched
