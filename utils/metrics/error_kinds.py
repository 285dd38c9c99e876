"""What is wrong with each detection, after TIDE (arXiv 2008.08115).

Detections are matched in order of confidence, so a detection has the same kind at every threshold that keeps it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, overlaps
from utils.core.instances import Instances
from utils.datasets.labels.records import Record
from utils.tasks.task import Task

KINDS = ("hit", "class", "location", "both", "duplicate", "background", "missed")
HIT, CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
MATCH_IOU = 0.5
BACKGROUND_IOU = 0.1  # a detection that overlaps every label less than this is on the background
NO_LABEL = -1


@dataclass(frozen=True)
class ImageErrors:
    """One image's D detections, most confident first, and its L labels. Crowds and detections on them are left out."""

    record: Record
    found: Instances
    labels: Instances
    kind: NDArray[np.int8]  # (D,) an index into KINDS
    label_index: NDArray[np.int64]  # (D,) the label that it hit, or else overlaps most; NO_LABEL for background
    iou: Floats  # (D,) the task's similarity to that label
    overlap: Floats  # (D,) the same, or the upright boxes' IoU where that shows them to be of one object
    hit_confidence: Floats  # (L,) of the detection that hit the label; 0 for none
    seen_confidence: Floats  # (L,) the same, but a detection of the wrong class counts too

    def false_positives(self, threshold: float) -> NDArray[np.bool_]:
        """(D,): the detections above this confidence that are errors."""
        return (self.kind != HIT) & (self.found.confidence > threshold)

    def missed(self, threshold: float) -> NDArray[np.bool_]:
        """(L,): the labels that no detection of any class above this confidence has found."""
        return self.seen_confidence <= threshold

    def surest_on_labels(self, lowest_confidence: float) -> NDArray[np.intp]:
        """For each label that has any, the row of the most confident detection of its class, whatever its shape."""
        is_on_label = np.isin(self.kind, (HIT, LOCATION, DUPLICATE)) & (self.overlap >= MATCH_IOU)
        rows = np.flatnonzero(is_on_label & (self.found.confidence > lowest_confidence))
        return rows[np.unique(self.label_index[rows], return_index=True)[1]]

    def error_count(self, threshold: float) -> int:
        return int(self.false_positives(threshold).sum() + self.missed(threshold).sum())


def classify_errors(found: Instances, record: Record, task: Task) -> ImageErrors:
    found = record.scored(found)
    found = found[np.argsort(-found.confidence, kind="stable")]
    confidence = found.confidence.astype(np.float64)
    found = found.with_columns(confidence=confidence)
    is_crowd = task.unscored(record.labels)
    labels = record.labels[~is_crowd]

    # A last column stands for the background. It is the best match where no label comes near.
    background_column = np.full((len(found), 1), BACKGROUND_IOU - 1e-9)
    iou = np.hstack([task.similarity(found, labels), background_column])  # (D, L + 1)
    box_iou = np.hstack([overlaps(found.boxes_xyxy, labels.boxes_xyxy), background_column])
    # A shape that fits badly, such as swapped points, is still on its object.
    overlap = np.maximum(iou, np.where(box_iou >= task.same_object_iou, box_iou, 0))
    same_class = found.classes[:, None] == np.append(labels.classes, -1)
    # Of equal overlaps, the right class wins.
    label_index = (np.where(iou >= MATCH_IOU, 1 + iou, overlap) + 1e-10 * same_class).argmax(axis=1)
    rows = np.arange(len(found))
    fits, right_class = iou[rows, label_index] >= MATCH_IOU, same_class[rows, label_index]
    conditions = [label_index == len(labels), fits & right_class, fits, right_class]
    kind = np.select(conditions, [BACKGROUND, DUPLICATE, CLASS, LOCATION], BOTH).astype(np.int8)

    # In order of confidence, each detection hits the best label of its class that is still free.
    hit_confidence = np.zeros(len(labels))
    free_iou = np.where(same_class & (iou >= MATCH_IOU), iou, 0)
    for row in np.flatnonzero(free_iou.any(axis=1)):
        best = free_iou[row].argmax()
        if free_iou[row, best] > 0:
            kind[row], label_index[row] = HIT, best
            hit_confidence[best] = confidence[row]
            free_iou[:, best] = 0

    fit = np.stack([iou[rows, label_index], overlap[rows, label_index]]) * (kind != BACKGROUND)  # (2, D)
    label_index[kind == BACKGROUND] = NO_LABEL
    if is_crowd.any():
        kept = (kind == HIT) | ~_lies_on_a_crowd(found, record.labels[is_crowd], task)
        found, kind, label_index, fit = found[kept], kind[kept], label_index[kept], fit[:, kept]

    seen_confidence = hit_confidence.copy()
    np.maximum.at(seen_confidence, label_index[kind == CLASS], found.confidence[kind == CLASS])
    return ImageErrors(record, found, labels, kind, label_index, fit[0], fit[1], hit_confidence, seen_confidence)


def _lies_on_a_crowd(found: Instances, crowds: Instances, task: Task) -> NDArray[np.bool_]:
    """(D,): whether each detection matches a crowd of its own class."""
    same_class = found.classes[:, None] == crowds.classes
    return np.any(same_class & (task.similarity(found, crowds) >= MATCH_IOU), axis=1)


def confusion_pairs(images: Sequence[ImageErrors], class_count: int, threshold: float) -> NDArray[np.int64]:
    """(N, 2): the predicted and the labelled class of each detection and each miss. `class_count` stands for none."""
    no_class = class_count
    pairs = []
    for image in images:
        is_kept = image.found.confidence > threshold
        labelled = np.full(len(image.found), no_class)
        # Each label counts once: for its hit, or else for the most confident box of another class on it.
        rows = np.concatenate([np.flatnonzero(is_kept & (image.kind == kind)) for kind in (HIT, CLASS)])
        labels, first_rows = np.unique(image.label_index[rows], return_index=True)
        labelled[rows[first_rows]] = image.labels.classes[labels]
        pairs.append(np.column_stack([image.found.classes, labelled])[is_kept])
        missed = image.labels.classes[image.missed(threshold)]
        pairs.append(np.column_stack([np.full_like(missed, no_class), missed]))
    return np.concatenate(pairs)
