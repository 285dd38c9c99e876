"""The crops of a second look. A crop is the unit square, and its frame is the affine map from there to the image."""

from typing import NamedTuple

import cv2
import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.geometry.task_spec import TaskSpec
from utils.core.images import PAD_VALUE, Pixels

CROP_SIDE, GRID_SIDE, MASK_SIDE = 96, 24, 48  # pixels of a crop; cells of its heat maps, and of its mask
MARGIN = 0.35  # of the object's length, on each side
LOW, HIGH = MARGIN / (1 + 2 * MARGIN), (1 + MARGIN) / (1 + 2 * MARGIN)  # where the detection's own sides lie in a crop
SHORTEST_SIDE = 2  # pixels
# How far off a detector's point is, as a share of the crop. A point that the second look places as loosely moves half
# of the way. On tubes, that gives keypoints a mean distance of 1.8 px, where the best fixed share gives 2.3.
DETECTOR_SPREAD = 0.07


class LookSizes(NamedTuple):
    """How many of each the network gives for a crop."""

    points: int  # four sides, and then any keypoints
    classes: int
    mask_maps: int  # one for each of a cell's pixels of the mask

    @classmethod
    def of(cls, task: TaskSpec, class_count: int) -> "LookSizes":
        keypoints = task.keypoints.count if task.keypoints else 0
        return cls(4 + keypoints, class_count, (MASK_SIDE // GRID_SIDE) ** 2 if task.name == "masks" else 0)


def cut_crops(image: Pixels, frames: Floats) -> Pixels:
    """(n, side, side, 3). A large object is cut from a halved copy, so that its crop does not alias."""
    crops = np.empty((len(frames), CROP_SIDE, CROP_SIDE, 3), np.uint8)
    steps = frames[..., :2] / CROP_SIDE  # pixels of the image for one of the crop
    halvings = np.log2(np.linalg.norm(steps, axis=1).min(axis=1).clip(min=1)).astype(int)
    copies = [image]
    for crop, step, origin, level in zip(crops, steps, frames[..., 2], halvings, strict=True):
        while len(copies) <= level and min(copies[-1].shape[:2]) > 1:
            rows, columns = (side // 2 for side in copies[-1].shape[:2])
            copies.append(np.asarray(cv2.resize(copies[-1][: 2 * rows, : 2 * columns], (columns, rows)), np.uint8))
        level = min(level, len(copies) - 1)
        # OpenCV puts a pixel's centre at whole coordinates, where we put its corner.
        matrix = np.column_stack([step, origin + step.sum(axis=1) / 2]) / 2**level - [0, 0, 0.5]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(copies[level], matrix, (CROP_SIDE, CROP_SIDE), crop, flags, borderValue=(PAD_VALUE,) * 3)
    return crops


def frames_around(corners: Floats) -> Floats:
    """(n, 4, 2) of rectangles -> (n, 2, 3) of their crops."""
    corners = corners.astype(np.float64)
    sides = np.stack([corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]], axis=2)  # (n, xy, 2)
    lengths = np.linalg.norm(sides, axis=1, keepdims=True)
    directions = np.where((lengths > 1e-6).all(axis=2, keepdims=True), sides / np.maximum(lengths, 1e-6), np.eye(2))
    axes = directions * np.maximum(lengths, SHORTEST_SIDE) * (1 + 2 * MARGIN)
    return np.concatenate([axes, (corners.mean(axis=1) - axes.sum(axis=2) / 2)[..., None]], axis=2)
