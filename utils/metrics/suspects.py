"""Labels that are probably wrong: where a model that is usually right disagrees with them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.metrics.error_kinds import BACKGROUND, BOTH, CLASS, HIT, LOCATION, NO_LABEL, ImageErrors

LIKELY_SCORE = 0.7  # from this score on, a suspect is worth checking
LOOSE_IOU = 0.6  # a hit with less overlap suggests a loose label
OTHER_OBJECT_IOU = 0.2  # a detection with less overlap is taken to be of another object than the label
LOWEST_CONFIDENCE = 0.05
EDGE_FACTOR = 0.7  # lowers the score of an object that the image cuts off: those are often unlabelled on purpose


class Suspect(NamedTuple):
    score: float  # 0 to 1
    fault: Literal["unlabelled", "class", "loose"]
    image: ImageErrors
    row: int  # of the detection that disagrees with the labels


def find_suspects(images: Sequence[ImageErrors]) -> list[Suspect]:
    """The likeliest first, and at most one for each label."""
    suspects = [suspect for image in images for suspect in _suspects_in(image)]
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _suspects_in(image: ImageErrors) -> Iterator[Suspect]:
    confidences, at_edge = image.found.confidence, _at_edge(image)
    disagrees = (confidences > LOWEST_CONFIDENCE) & ((image.kind != HIT) | (image.iou < LOOSE_IOU))
    suspected_labels = set()
    for row in np.flatnonzero(disagrees).tolist():
        kind, label, iou, confidence = image.kind[row], image.label_index[row], image.iou[row], confidences[row]
        support = 0 if label == NO_LABEL else image.hit_confidence[label]  # how surely the label was found as it is
        is_other_object = kind in (LOCATION, BOTH) and (support > confidence / 2 or iou < OTHER_OBJECT_IOU)
        if kind == BACKGROUND or is_other_object:
            score = confidence * (1 - iou / 2)
            if at_edge[row]:
                score *= EDGE_FACTOR
            yield Suspect(score, "unlabelled", image, row)
        elif label in suspected_labels:
            continue
        elif kind == CLASS and support < confidence:
            # The label itself shows that an object is there, so less confidence will do.
            yield Suspect(confidence**0.4 * (1 - support / confidence), "class", image, row)
            suspected_labels.add(label)
        elif kind in (HIT, LOCATION):
            yield Suspect(confidence * (1 - iou), "loose", image, row)
            suspected_labels.add(label)


def _at_edge(image: ImageErrors) -> NDArray[np.bool_]:
    """(D,): whether each detection comes within 1% of the image's long side of an edge."""
    boxes_xyxy, size = image.found.boxes_xyxy, image.record.size
    margins = np.minimum(boxes_xyxy[:, :2], size - boxes_xyxy[:, 2:])
    return margins.min(axis=1) < 0.01 * max(size)
