"""Which keypoints swap in a mirror, as far as their names and their places show it."""

from collections.abc import Sequence

import numpy as np

from utils.core.geometry.keypoints import NOT_LABELLED
from utils.core.instances import Instances
from utils.datasets.labels.mirrored_names import likely_pairs, names_a_side

FEWEST_OBJECTS = 6  # of a class, from which its points' places count
SAME_WAY = 0.9  # the share of its objects that must agree
CLEAR_SHARE = 0.02  # of a box's width or area: points that are nearer, or more in line, show no side


def flip_by_names(names: Sequence[str], stated: Sequence[int] = ()) -> tuple[int, ...]:
    """The `stated` flip_idx, with each left point swapped for its right one.

    Empty where that is not known: points such as 'corner 1' may swap too, and a lone 'left_eye' has no partner.
    """
    pairs = [(names.index(first), names.index(second)) for first, second in likely_pairs(names)]
    if not (stated or pairs):
        return ()
    flip_idx = list(stated or range(len(names)))
    for first, second in pairs:
        if (flip_idx[first], flip_idx[second]) == (first, second):
            flip_idx[first], flip_idx[second] = second, first
    if any(flip_idx[point] == point and names_a_side(name) for point, name in enumerate(names)):
        return ()
    return tuple(flip_idx)


def has_unswapped_sides(labels: Instances, flip_idx: Sequence[int]) -> bool:
    """Whether none of some class's points swap, though their places show a left and a right."""
    is_swapped = np.array(flip_idx) != np.arange(len(flip_idx))
    for class_id in np.unique(labels.classes):
        own = labels[labels.classes == class_id]
        is_used = (own.keypoints[..., 2] > NOT_LABELLED).any(axis=0)
        if not (is_used & is_swapped).any() and _keep_their_sides(
            own.with_columns(keypoints=own.keypoints[:, is_used])
        ):
            return True
    return False


def _keep_their_sides(labels: Instances) -> bool:
    """Whether one point is always left of the next, or three always run the same way round. A mirror reverses both."""
    points = np.where(labels.keypoints[..., 2:] > NOT_LABELLED, labels.keypoints[..., :2], np.nan)
    sides = labels.boxes_xyxy[:, 2:] - labels.boxes_xyxy[:, :2]
    steps = np.diff(points, axis=1) / sides[:, None]  # (n, K - 1, 2)
    turns = steps[:, :-1, 0] * steps[:, 1:, 1] - steps[:, :-1, 1] * steps[:, 1:, 0]  # (n, K - 2)
    signed = np.hstack([steps[..., 0], turns])
    counts = np.isfinite(signed).sum(axis=0)
    agreeing = np.maximum((signed > CLEAR_SHARE).sum(axis=0), (signed < -CLEAR_SHARE).sum(axis=0))
    return bool(((counts >= FEWEST_OBJECTS) & (agreeing >= SAME_WAY * counts)).any())
