"""What a second look means for each kind of shape: where to crop, what to learn there, and what to make of it.

The network places points in a crop: the middles of the object's left, top, right and bottom sides, and any keypoints.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.crops import DETECTOR_SPREAD, GRID_SIDE, HIGH, LOW, MASK_SIDE, LookSizes, frames_around
from utils.core.geometry.affine import chained, hulls, inverted, move_points, scale_and_shift
from utils.core.geometry.boxes import Floats, box_corners
from utils.core.geometry.keypoints import NOT_LABELLED
from utils.core.geometry.masks import INSIDE, LOGIT_STEPS, Heatmap, mask_column, sampled
from utils.core.geometry.oriented import corners_of, xywhr_of
from utils.core.geometry.task_spec import TaskSpec
from utils.core.instances import Instances

MASK_SHARE = 0.7  # of the second look's logits, in their mean with the detector's
ACROSS = np.s_[:, [0, 1, 2, 3], [0, 1, 0, 1]]  # of (n, points, 2), the coordinates that place the sides: x, y, x and y


class Seen(NamedTuple):
    """What the network says of n crops."""

    points: Floats  # (n, points, 2)
    variances: Floats  # (n, points, 2)
    scores: Floats  # (n, classes)
    mask_logits: Floats  # (n, MASK_SIDE, MASK_SIDE), or (n, 0)

    @classmethod
    def of(cls, fields: Floats, sizes: LookSizes) -> "Seen":
        moments, scores, masks = np.split(fields, np.cumsum([4 * sizes.points, sizes.classes]), axis=1)
        means, squares = np.split(moments.reshape(len(fields), sizes.points, 4), 2, axis=2)
        if sizes.mask_maps:
            by_cell = masks.reshape(-1, 2, 2, GRID_SIDE, GRID_SIDE)
            masks = by_cell.transpose(0, 3, 1, 4, 2).reshape(-1, MASK_SIDE, MASK_SIDE)
        return cls(means, np.maximum(squares - means**2, 0), scores, masks)


class BoxLook:
    turns = False  # whether a crop turns with its object

    def frames(self, objects: Instances) -> Floats:
        """(n, 2, 3)."""
        return frames_around(box_corners(objects.boxes_xyxy))

    def targets(self, in_crops: Instances) -> dict[str, NDArray]:
        """For labels in their crops: `points` (n, points, 2), and which of those coordinates are `known`."""
        points = _side_middles(box_corners(in_crops.boxes_xyxy))
        return {"points": points, "known": np.broadcast_to(np.tile(np.eye(2), (2, 1)), points.shape)}

    def moved(self, found: Instances, seen: Seen) -> Instances:
        """The objects, each as far towards what was seen as that is sure."""
        sides = seen.points[ACROSS].reshape(-1, 2, 2)
        boxes = hulls(move_points(sides, self.frames(found)))
        return found.with_columns(boxes_xyxy=_between(found.boxes_xyxy, boxes, _side_shares(seen)))

    def sureness(self, found: Instances, seen: Seen) -> Floats:
        """(n,), from 0 to 1: how sure the shape is."""
        return _side_shares(seen).mean(axis=1)


class OrientedLook(BoxLook):
    """The crop turns with the box, so the network has only a small angle left to find."""

    turns = True

    def frames(self, objects: Instances) -> Floats:
        return frames_around(corners_of(xywhr_of(objects.corners)))

    def targets(self, in_crops: Instances) -> dict[str, NDArray]:
        middles = _side_middles(in_crops.corners)
        # A label's corners begin anywhere, and run either way.
        orders = np.array([np.roll(order, turn) for order in ([0, 1, 2, 3], [3, 2, 1, 0]) for turn in range(4)])
        own = _side_middles(box_corners(np.array([[LOW, LOW, HIGH, HIGH]])))
        best = np.square(middles[:, orders] - own).sum(axis=(2, 3)).argmin(axis=1)
        points = np.take_along_axis(middles, orders[best][..., None], axis=1)
        return {"points": points, "known": np.ones_like(points)}

    def moved(self, found: Instances, seen: Seen) -> Instances:
        before = _side_middles(corners_of(xywhr_of(found.corners)))
        middles = _between(before, move_points(seen.points, self.frames(found)), _side_shares(seen)[..., None])
        along, across = middles[:, 2] - middles[:, 0], middles[:, 3] - middles[:, 1]
        width, height = np.linalg.norm(along, axis=1), np.linalg.norm(across, axis=1)
        # Both pairs of sides tell the angle, and the pair that lies further apart tells it better.
        direction = along * width[:, None] + across[:, ::-1] * (1, -1) * height[:, None]
        angle = np.arctan2(direction[:, 1], direction[:, 0])
        corners = corners_of(np.column_stack([middles.mean(axis=1), width, height, angle])).astype(np.float32)
        return found.with_columns(corners=corners, boxes_xyxy=hulls(corners))


class KeypointLook(BoxLook):
    def targets(self, in_crops: Instances) -> dict[str, NDArray]:
        of_box = super().targets(in_crops)
        points, flags = np.split(in_crops.keypoints, [2], axis=2)
        is_known = (flags > NOT_LABELLED) & ((points > 0) & (points < 1)).all(axis=2, keepdims=True)
        known = np.broadcast_to(is_known, points.shape)
        return {"points": np.hstack([of_box["points"], points]), "known": np.hstack([of_box["known"], known])}

    def moved(self, found: Instances, seen: Seen) -> Instances:
        keypoints = found.keypoints.copy()
        points = move_points(seen.points[:, 4:], self.frames(found))
        keypoints[..., :2] = _between(keypoints[..., :2], points, _point_shares(seen)[..., None])
        return super().moved(found, seen).with_columns(keypoints=keypoints)

    def sureness(self, found: Instances, seen: Seen) -> Floats:
        """Of the points that the detector takes for visible."""
        return np.average(_point_shares(seen), axis=1, weights=found.keypoints[..., 2] + 1e-6)


class MaskLook(BoxLook):
    def targets(self, in_crops: Instances) -> dict[str, NDArray]:
        """Also `mask`, laid out as the network gives it."""
        whole = np.tile([0.0, 0, 1, 1], (len(in_crops), 1))
        masks = sampled(in_crops.mask.tolist(), in_crops.mask_matrix, whole, MASK_SIDE)
        by_cell = masks.reshape(-1, GRID_SIDE, 2, GRID_SIDE, 2).transpose(0, 2, 4, 1, 3).reshape(-1, MASK_SIDE**2)
        return super().targets(in_crops) | {"mask": by_cell}

    def moved(self, found: Instances, seen: Seen) -> Instances:
        to_images = chained(scale_and_shift(np.full((len(found), 2), 1 / MASK_SIDE)), self.frames(found))
        to_grids = chained(found.mask_matrix, inverted(to_images))
        masks = []
        for before, to_grid, logits in zip(found.mask, to_grids, seen.mask_logits, strict=True):
            values = before.resampled(to_grid, (0, 0, MASK_SIDE, MASK_SIDE))
            first_logits = (values.astype(np.float32) - INSIDE) / LOGIT_STEPS
            masks.append(Heatmap.of_logits(_between(first_logits, logits, MASK_SHARE), (0, 0)))
        return super().moved(found, seen).with_columns(mask=mask_column(masks), mask_matrix=to_images)


def look_for(spec: TaskSpec) -> BoxLook:
    return {"boxes": BoxLook, "oriented": OrientedLook, "keypoints": KeypointLook, "masks": MaskLook}[spec.name]()


def _side_middles(corners: Floats) -> Floats:
    """Left, top, right and bottom."""
    return (corners + np.roll(corners, 1, axis=1)) / 2


def _side_shares(seen: Seen) -> Floats:
    """(n, 4). Two estimates are best mixed by their variances."""
    return DETECTOR_SPREAD**2 / (DETECTOR_SPREAD**2 + seen.variances[ACROSS])


def _point_shares(seen: Seen) -> Floats:
    """(n, keypoints), likewise."""
    return DETECTOR_SPREAD**2 / (DETECTOR_SPREAD**2 + seen.variances[:, 4:].sum(axis=2))


def _between(before: Floats, after: Floats, share: Floats | float) -> Floats:
    return (before + share * (after - before)).astype(before.dtype)
