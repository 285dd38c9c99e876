"""Labels that are probably wrong: where a model that is usually right disagrees with them."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from utils.core.geometry.boxes import Floats, areas, intersections, overlaps
from utils.metrics.error_kinds import BOTH, CLASS, HIT, LOCATION, MATCH_IOU, NO_LABEL, ImageErrors

LIKELY_SCORE = 0.5  # from this score on, a suspect is worth checking
TOP_SUSPECTS = 2000  # are listed whatever their scores; after them, only the likely ones are
LOOSE_IOU = 0.6  # a hit with less overlap suggests a loose label
CLEARLY_LOOSE_IOU = 0.4
OTHER_OBJECT_IOU = 0.2  # a detection with less overlap is taken to be of another object than the label
SAME_OBJECT_IOU = 0.5
LOWEST_CONFIDENCE = 0.05
EDGE_FACTOR = 0.7  # lowers the score of an object that the image cuts off: those are often unlabelled on purpose
USUALLY_RIGHT = 0.8  # a label that is unseen, or has another shape, is suspect only if more of its like are not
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


def find_suspects(images: Sequence[ImageErrors], has_shapes: bool = False) -> list[Suspect]:
    """The likeliest first, and at most one for each object. Those that a person has judged are left out."""
    are_seen = [_seen_labels(image) for image in images]
    shape_trust = _shape_trust(images) if has_shapes else 1

    by_image = []
    for image, is_seen, empty_scores in zip(images, are_seen, _empty_scores(images, are_seen), strict=True):
        own = list(_disagreements(image, shape_trust))
        for label in np.flatnonzero(~is_seen & (empty_scores > LOWEST_CONFIDENCE)).tolist():
            own.append(Suspect(empty_scores[label], "empty", image, None, label))
        by_image.append(_distinct(own, image.record.judged))
    return likeliest(by_image)


def likeliest(parts: Iterable[Iterable[Suspect]]) -> list[Suspect]:
    """Of parts that are each in order. It reads no further than it must: a weak model has hundreds in each image."""
    suspects: list[Suspect] = []
    for suspect in heapq.merge(*parts, key=lambda suspect: -suspect.score):
        if len(suspects) >= TOP_SUSPECTS and suspect.score < LIKELY_SCORE:
            break
        suspects.append(suspect)
    return suspects


def _empty_scores(images: Sequence[ImageErrors], are_seen: Sequence[NDArray[np.bool_]]) -> list[Floats]:
    """For each image, (L,): how suspect each label would be if unseen. A model misses small objects far more often."""
    if not images:
        return []
    sizes = np.concatenate([areas(image.labels.boxes_xyxy) / max(image.record.size) ** 2 for image in images])
    is_seen, scores = np.concatenate(are_seen), np.zeros(len(sizes))
    group_count = min(max(len(sizes) // FEWEST_IN_GROUP, 1), SIZE_GROUPS)
    for group in np.array_split(np.argsort(sizes, kind="stable"), group_count):
        scores[group] = 0.8 * _reliability(is_seen[group]) ** 1.5
    return np.split(scores, np.cumsum([len(seen) for seen in are_seen])[:-1])


def _reliability(is_right: NDArray[np.bool_]) -> float:
    return max(np.count_nonzero(is_right) / (len(is_right) + 1) - USUALLY_RIGHT, 0) / (1 - USUALLY_RIGHT)


def _shape_trust(images: Sequence[ImageErrors]) -> float:
    """A confidence is of the box. Whether the shape in it can be believed shows only on the other objects."""
    fits = [image.iou[image.surest_on_labels(LOWEST_CONFIDENCE)] >= LOOSE_IOU for image in images]
    return _reliability(np.concatenate([np.zeros(0, np.bool_), *fits]))


def _disagreements(image: ImageErrors, shape_trust: float) -> Iterator[Suspect]:
    confidences, at_edge = image.found.confidence, _at_edge(image)
    supports, surest = np.zeros(len(image.labels)), image.surest_on_labels(0)  # how surely each label was found
    supports[image.label_index[surest]] = confidences[surest]
    disagrees = (confidences > LOWEST_CONFIDENCE) & ((image.kind != HIT) | (image.iou < LOOSE_IOU))
    for row in np.flatnonzero(disagrees).tolist():
        kind, label, confidence = image.kind[row], int(image.label_index[row]), confidences[row]
        iou, overlap = image.iou[row], image.overlap[row]
        support = 0 if label == NO_LABEL else supports[label]
        # A model that has trained on a loose label finds it too, though less surely than the object inside it.
        is_tighter = kind == LOCATION and support < confidence and _lies_in_label(image, row, label)
        is_label_taken = support > confidence / 2 and not is_tighter
        if overlap < (MATCH_IOU if is_label_taken else OTHER_OBJECT_IOU):
            score = confidence * (1 - overlap / 2)
            if at_edge[row]:
                score *= EDGE_FACTOR
            yield Suspect(score, "unlabelled", image, row, None)
        elif kind in (CLASS, BOTH) and overlap >= MATCH_IOU and support < confidence:
            # The label itself shows that an object is there, so less confidence will do.
            yield Suspect(confidence**0.4 * (1 - support / confidence) ** 0.5, "class", image, row, label)
        elif kind in (HIT, LOCATION) and (overlap < MATCH_IOU or support <= confidence):
            misfit = min((1 - iou) / (1 - CLEARLY_LOOSE_IOU), 1)
            yield Suspect(confidence * misfit * shape_trust, "loose", image, row, label)


def _lies_in_label(image: ImageErrors, row: int, label: int) -> bool:
    box = image.found.boxes_xyxy[[row]]
    return bool(intersections(box, image.labels.boxes_xyxy[[label]])[0, 0] > 0.9 * areas(box)[0])


def _distinct(suspects: Sequence[Suspect], judged: ArrayLike) -> Iterator[Suspect]:
    """Of one image's suspects, the likeliest on each label and on each unlabelled object."""
    judged_xyxy, taken_xyxy, taken_labels = np.reshape(judged, (-1, 4)), np.zeros((0, 4)), set()
    for suspect in sorted(suspects, key=lambda suspect: -suspect.score):
        boxes = suspect.boxes_xyxy
        if suspect.label is not None and suspect.label in taken_labels:
            continue
        if (overlaps(boxes[:1], judged_xyxy) >= 0.7).any() or (
            overlaps(boxes[-1:], taken_xyxy) > SAME_OBJECT_IOU
        ).any():
            continue
        taken_xyxy = np.vstack([taken_xyxy, boxes[-1]])
        taken_labels.add(suspect.label)
        yield suspect


def _seen_labels(image: ImageErrors) -> NDArray[np.bool_]:
    """(L,): whether any detection, of any class, comes near each label."""
    boxes = image.found.boxes_xyxy[image.found.confidence > LOWEST_CONFIDENCE]
    return overlaps(image.labels.boxes_xyxy, boxes).max(axis=1, initial=0) > OTHER_OBJECT_IOU


def _at_edge(image: ImageErrors) -> NDArray[np.bool_]:
    """(D,): whether each detection comes within 1% of the image's long side of an edge."""
    boxes_xyxy, size = image.found.boxes_xyxy, image.record.size
    margins = np.minimum(boxes_xyxy[:, :2], size - boxes_xyxy[:, 2:])
    return margins.min(axis=1) < 0.01 * max(size)
