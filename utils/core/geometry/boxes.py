"""Box geometry in NumPy. Inside the product a box is float xyxy, in pixels."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def areas(boxes_xyxy: Floats) -> Floats:
    return (boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) * (boxes_xyxy[:, 3] - boxes_xyxy[:, 1])


def box_corners(box_xyxy: Floats) -> Floats:
    """(..., 4) -> (..., 4, 2), clockwise from the top left."""
    return box_xyxy[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def intersections(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """(M, 4) and (N, 4) boxes -> the (M, N) areas that each pair shares."""
    first, second = first_xyxy.T[:, :, None], second_xyxy.T[:, None, :]  # (4, M, 1), (4, 1, N)
    sides = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0)
    return sides[0] * sides[1]


def overlaps(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """The (M, N) IoU of each pair."""
    shared = intersections(first_xyxy, second_xyxy)
    return shared / np.maximum(areas(first_xyxy)[:, None] + areas(second_xyxy) - shared, 1e-12)


def xyxy_to_xywh(boxes_xyxy: Floats) -> Floats:
    """To COCO's left, top, width, height."""
    return np.concatenate([boxes_xyxy[:, :2], boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]], axis=1)


def xyxy_to_yolo(boxes_xyxy: Floats, width: int, height: int) -> Floats:
    """To YOLO's centre and size, as fractions of the image."""
    corner, opposite = boxes_xyxy[:, :2], boxes_xyxy[:, 2:]
    return np.concatenate([(corner + opposite) / 2, opposite - corner], axis=1) / [width, height, width, height]


def clip_boxes(boxes_xyxy: Floats, size: tuple[int, int]) -> Floats:
    return np.minimum(np.maximum(boxes_xyxy, 0), size * 2)


def transform_boxes(boxes_xyxy: Floats, matrix: Floats) -> Floats:
    """The upright hull of each (N, 4) box after an affine map: one (2, 3) for all, or (N, 2, 3)."""
    linear, first, second = matrix[..., :2], boxes_xyxy[:, None, :2], boxes_xyxy[:, None, 2:]
    centers = (linear * (first + second)).sum(2) / 2 + matrix[..., 2]
    half_sides = (np.abs(linear) * (second - first)).sum(2) / 2
    return np.concatenate([centers - half_sides, centers + half_sides], axis=1)
