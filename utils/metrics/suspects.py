"""Labels that are probably wrong: where a model that is usually right disagrees with them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.geometry.boxes import Floats, overlaps
from utils.metrics.error_kinds import BACKGROUND, BOTH, CLASS, HIT, LOCATION, NO_LABEL, ImageErrors

LIKELY_SCORE = 0.5  # from this score on, a suspect is worth checking
LOOSE_IOU = 0.6  # a hit with less overlap suggests a loose label
OTHER_OBJECT_IOU = 0.2  # a detection with less overlap is taken to be of another object than the label
SAME_OBJECT_IOU = 0.5
LOWEST_CONFIDENCE = 0.05
EDGE_FACTOR = 0.7  # lowers the score of an object that the image cuts off: those are often unlabelled on purpose
USUALLY_SEEN = 0.8  # a label on nothing is suspect only if the model sees more than this share of the labels


class Suspect(NamedTuple):
    score: float  # 0 to 1
    fault: Literal["unlabelled", "class", "loose", "empty"]
    image: ImageErrors
    row: int | None  # of the detection that disagrees with the labels; a label on nothing has none
    label: int | None  # the row of the label; an unlabelled object has none

    @property
    def boxes_xyxy(self) -> Floats:
        """(1 or 2, 4): the label's, then the detection's."""
        of_label = [] if self.label is None else [self.image.labels.boxes_xyxy[self.label]]
        return np.array(of_label + ([] if self.row is None else [self.image.found.boxes_xyxy[self.row]]), float)


def find_suspects(images: Sequence[ImageErrors]) -> list[Suspect]:
    """The likeliest first, and at most one for each object. Those that a person has judged are left out."""
    are_seen = [_seen_labels(image) for image in images]
    label_count = sum(map(len, are_seen))
    seen_share = sum(map(np.count_nonzero, are_seen)) / (label_count + 1)
    empty_score = (seen_share - USUALLY_SEEN) / (1 - USUALLY_SEEN) * 0.8

    suspects = []
    for image, is_seen in zip(images, are_seen, strict=True):
        own = list(_disagreements(image))
        if empty_score > LOWEST_CONFIDENCE:
            own += [Suspect(empty_score, "empty", image, None, label) for label in np.flatnonzero(~is_seen).tolist()]
        suspects += _distinct(own)
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _disagreements(image: ImageErrors) -> Iterator[Suspect]:
    confidences, at_edge = image.found.confidence, _at_edge(image)
    disagrees = (confidences > LOWEST_CONFIDENCE) & ((image.kind != HIT) | (image.iou < LOOSE_IOU))
    for row in np.flatnonzero(disagrees).tolist():
        kind, label, iou, confidence = image.kind[row], int(image.label_index[row]), image.iou[row], confidences[row]
        support = 0 if label == NO_LABEL else image.hit_confidence[label]  # how surely the label was found as it is
        is_other_object = kind in (LOCATION, BOTH) and (support > confidence / 2 or iou < OTHER_OBJECT_IOU)
        if kind == BACKGROUND or is_other_object:
            score = confidence * (1 - iou / 2)
            if at_edge[row]:
                score *= EDGE_FACTOR
            yield Suspect(score, "unlabelled", image, row, None)
        elif kind == CLASS and support < confidence:
            # The label itself shows that an object is there, so less confidence will do.
            yield Suspect(confidence**0.4 * (1 - support / confidence), "class", image, row, label)
        elif kind in (HIT, LOCATION):
            yield Suspect(confidence * (1 - iou), "loose", image, row, label)


def _distinct(suspects: Sequence[Suspect]) -> list[Suspect]:
    """Of one image's suspects, the likeliest on each label and on each unlabelled object."""
    if not suspects:
        return []
    suspects = sorted(suspects, key=lambda suspect: -suspect.score)
    boxes = np.array([suspect.boxes_xyxy[-1] for suspect in suspects])
    subjects = np.array([suspect.boxes_xyxy[0] for suspect in suspects])
    judged = np.reshape(suspects[0].image.record.judged, (-1, 4))
    is_open = overlaps(subjects, judged).max(axis=1, initial=0) < 0.7
    is_same_object = overlaps(boxes, boxes) > SAME_OBJECT_IOU
    kept, labels = [], set()
    for index, suspect in enumerate(suspects):
        if is_open[index] and (suspect.label is None or suspect.label not in labels):
            kept.append(suspect)
            labels.add(suspect.label)
            is_open &= ~is_same_object[index]
    return kept


def _seen_labels(image: ImageErrors) -> NDArray[np.bool_]:
    """(L,): whether any detection, of any class, comes near each label."""
    boxes = image.found.boxes_xyxy[image.found.confidence > LOWEST_CONFIDENCE]
    return overlaps(image.labels.boxes_xyxy, boxes).max(axis=1, initial=0) > OTHER_OBJECT_IOU


def _at_edge(image: ImageErrors) -> NDArray[np.bool_]:
    """(D,): whether each detection comes within 1% of the image's long side of an edge."""
    boxes_xyxy, size = image.found.boxes_xyxy, image.record.size
    margins = np.minimum(boxes_xyxy[:, :2], size - boxes_xyxy[:, 2:])
    return margins.min(axis=1) < 0.01 * max(size)
