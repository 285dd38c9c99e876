"""Labels that are probably wrong: where a model that is usually right disagrees with them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.geometry.boxes import Floats, areas, intersections, overlaps
from utils.metrics.error_kinds import BACKGROUND, BOTH, CLASS, HIT, LOCATION, NO_LABEL, ImageErrors

LIKELY_SCORE = 0.5  # from this score on, a suspect is worth checking
LOOSE_IOU = 0.6  # a hit with less overlap suggests a loose label
CLEARLY_LOOSE_IOU = 0.4
OTHER_OBJECT_IOU = 0.2  # a detection with less overlap is taken to be of another object than the label
SAME_OBJECT_IOU = 0.5
LOWEST_CONFIDENCE = 0.05
EDGE_FACTOR = 0.7  # lowers the score of an object that the image cuts off: those are often unlabelled on purpose
USUALLY_SEEN = 0.8  # a label on nothing is suspect only if the model sees more than this share of its like
SIZE_GROUPS, FEWEST_IN_GROUP = 8, 100  # labels are alike if they are in the same group by size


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

    suspects = []
    for image, is_seen, empty_scores in zip(images, are_seen, _empty_scores(images, are_seen), strict=True):
        own = list(_disagreements(image))
        for label in np.flatnonzero(~is_seen & (empty_scores > LOWEST_CONFIDENCE)).tolist():
            own.append(Suspect(empty_scores[label], "empty", image, None, label))
        suspects += _distinct(own)
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _empty_scores(images: Sequence[ImageErrors], are_seen: Sequence[NDArray[np.bool_]]) -> list[Floats]:
    """For each image, (L,): how suspect each label would be if unseen. A model misses small objects far more often."""
    if not images:
        return []
    sizes = np.concatenate([areas(image.labels.boxes_xyxy) / max(image.record.size) ** 2 for image in images])
    is_seen, scores = np.concatenate(are_seen), np.zeros(len(sizes))
    group_count = min(max(len(sizes) // FEWEST_IN_GROUP, 1), SIZE_GROUPS)
    for group in np.array_split(np.argsort(sizes, kind="stable"), group_count):
        seen_share = np.count_nonzero(is_seen[group]) / (len(group) + 1)
        reliability = max(seen_share - USUALLY_SEEN, 0) / (1 - USUALLY_SEEN)
        scores[group] = 0.8 * reliability**1.5
    return np.split(scores, np.cumsum([len(seen) for seen in are_seen])[:-1])


def _disagreements(image: ImageErrors) -> Iterator[Suspect]:
    confidences, at_edge = image.found.confidence, _at_edge(image)
    disagrees = (confidences > LOWEST_CONFIDENCE) & ((image.kind != HIT) | (image.iou < LOOSE_IOU))
    for row in np.flatnonzero(disagrees).tolist():
        kind, label, iou, confidence = image.kind[row], int(image.label_index[row]), image.iou[row], confidences[row]
        support = 0 if label == NO_LABEL else image.hit_confidence[label]  # how surely the label was found as it is
        # A model that has trained on a loose label finds it too, though less surely than the object inside it.
        is_tighter = kind == LOCATION and support < confidence and _lies_in_label(image, row, label)
        is_label_taken = support > confidence / 2 and not is_tighter
        is_other_object = kind in (LOCATION, BOTH) and (is_label_taken or iou < OTHER_OBJECT_IOU)
        if kind == BACKGROUND or is_other_object:
            score = confidence * (1 - iou / 2)
            if at_edge[row]:
                score *= EDGE_FACTOR
            yield Suspect(score, "unlabelled", image, row, None)
        elif kind == CLASS and support < confidence:
            # The label itself shows that an object is there, so less confidence will do.
            yield Suspect(confidence**0.4 * (1 - support / confidence) ** 0.5, "class", image, row, label)
        elif kind in (HIT, LOCATION):
            misfit = min((1 - iou) / (1 - CLEARLY_LOOSE_IOU), 1)
            yield Suspect(confidence * misfit, "loose", image, row, label)


def _lies_in_label(image: ImageErrors, row: int, label: int) -> bool:
    box = image.found.boxes_xyxy[[row]]
    return bool(intersections(box, image.labels.boxes_xyxy[[label]])[0, 0] > 0.9 * areas(box)[0])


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
