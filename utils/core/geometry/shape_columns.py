"""Move and cut the columns of `Instances` that hold shapes. Each function returns the columns that change."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.affine import chained, hulls, move_points
from utils.core.geometry.boxes import Floats, areas
from utils.core.geometry.keypoints import NOT_LABELLED
from utils.core.geometry.masks import tightened
from utils.core.geometry.oriented import cut_to_window

Columns = Mapping[str, NDArray[Any]]

SHAPE_COLUMNS = frozenset(("mask", "mask_matrix", "corners", "keypoints"))
SLIVER_PIXELS = 1  # a window that takes no more than this off a box leaves its shape as it is


def moved_shapes(columns: Columns, matrix: Floats) -> dict[str, NDArray[Any]]:
    """`matrix` is (2, 3), or (n, 2, 3)."""
    moved = {}
    if "mask" in columns:
        moved["mask_matrix"] = chained(columns["mask_matrix"], matrix)
    if "corners" in columns:
        moved["corners"] = move_points(columns["corners"], matrix)
    if "keypoints" in columns:
        points = columns["keypoints"]
        moved["keypoints"] = np.concatenate([move_points(points[..., :2], matrix), points[..., 2:]], axis=2)
    return moved


def boxes_around_shapes(columns: Columns, matrix: Floats) -> Floats:
    """After a turn by `matrix`, the hull of a box is loose. Where there is an outline, this is the hull of that."""
    if "corners" in columns:
        return hulls(columns["corners"])
    boxes = columns["boxes_xyxy"].copy()
    if "mask" in columns and (matrix[..., 0, 1].any() or matrix[..., 1, 0].any()):
        for row, (mask, mask_matrix) in enumerate(zip(columns["mask"], columns["mask_matrix"], strict=True)):
            if mask:
                boxes[row] = hulls(np.concatenate(mask.outlines(mask_matrix, boxes[row])))
    return boxes


def cut_shapes(columns: Columns, cut_xyxy: Floats, windows_xyxy: Floats) -> dict[str, NDArray[Any]]:
    """For labels whose boxes a window has cut to `cut_xyxy`. A box shrinks further, to what is left of its shape."""
    boxes = cut_xyxy.astype(np.float64)
    lost = np.abs(boxes - columns["boxes_xyxy"]).max(axis=1, initial=0)
    rows = np.flatnonzero((lost > SLIVER_PIXELS) & (areas(boxes) > 0))
    cut: dict[str, NDArray[Any]] = {"boxes_xyxy": boxes}
    if "mask" in columns:
        rows = rows[columns["mask"][rows].astype(np.bool_)]
        boxes[rows] = tightened(columns["mask"][rows].tolist(), columns["mask_matrix"][rows], boxes[rows])
    if "corners" in columns:
        corners = cut["corners"] = columns["corners"].copy()
        for row in rows:
            corners[row] = cut_to_window(corners[row], cut_xyxy[row])
        boxes[rows] = hulls(corners[rows])
    if "keypoints" in columns:
        cut["keypoints"] = _points_in_windows(columns["keypoints"], windows_xyxy)
    return cut


def _points_in_windows(keypoints: Floats, windows_xyxy: Floats) -> Floats:
    """Those that lie outside become unlabelled. There is one window, (4,), or one for each object."""
    xy = keypoints[..., :2]
    is_inside = (xy >= windows_xyxy[..., None, :2]) & (xy <= windows_xyxy[..., None, 2:])
    flags = np.where(is_inside.all(axis=2, keepdims=True), keypoints[..., 2:], NOT_LABELLED)
    return np.concatenate([xy, flags], axis=2)
