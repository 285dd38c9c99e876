"""Oriented boxes. One is its four corners in order, (4, 2), which any affine map moves exactly.

As `xywhr` it is a centre, a width, a height, and the angle in radians by which it is turned clockwise.
"""

import cv2
import numpy as np

from utils.core.geometry.affine import hulls
from utils.core.geometry.boxes import Floats, box_corners, intersections

CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)
PAIRS_AT_ONCE = 50_000


def corners_of(xywhr: Floats) -> Floats:
    """(..., 5) -> (..., 4, 2)."""
    x, y, width, height, angle = (xywhr[..., field, None] for field in range(5))
    along, across = CORNER_SIGNS[:, 0] * width / 2, CORNER_SIGNS[:, 1] * height / 2  # (..., 4) each
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x + along * cos - across * sin, y + along * sin + across * cos], axis=-1)


def xywhr_of(corners: Floats) -> Floats:
    """(n, 4, 2) -> (n, 5), with the longer side as the width and an angle from -pi/2 up to pi/2.

    A sheared box becomes the rectangle of the same area along its longer side.
    """
    first, second = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]
    is_first_longer = np.linalg.norm(first, axis=1) >= np.linalg.norm(second, axis=1)
    longer = np.where(is_first_longer[:, None], first, second)
    width = np.linalg.norm(longer, axis=1)
    height = np.abs(_cross(first, second)) / np.maximum(width, 1e-12)
    angle = (np.arctan2(longer[:, 1], longer[:, 0]) + np.pi / 2) % np.pi - np.pi / 2
    return np.column_stack([corners.mean(axis=1), width, height, angle])


def smallest_rectangle(points: Floats) -> Floats:
    """The corners of the oriented box of least area around (P, 2) points."""
    center = points.mean(axis=0)  # OpenCV works in float32, which is finer near the origin
    return cv2.boxPoints(cv2.minAreaRect((points - center).astype(np.float32))) + center


def cut_to_window(corners: Floats, window_xyxy: Floats) -> Floats:
    """One box, shrunk along its own sides to the part that lies in the window. A point, if no part does."""
    origin, sides = corners[0], corners[[1, 3]] - corners[0]
    window = box_corners(window_xyxy)
    area, shared = cv2.intersectConvexConvex(
        (corners - origin).astype(np.float32), (window - origin).astype(np.float32)
    )
    if area <= 0:
        return np.tile(origin.clip(window_xyxy[:2], window_xyxy[2:]), (4, 1))
    low, high = hulls(shared[:, 0] @ np.linalg.inv(sides)).reshape(2, 2)  # as shares of the two sides
    return origin + np.where(CORNER_SIGNS > 0, high, low) @ sides


def corners_in_image(corners: Floats, size: tuple[int, int]) -> Floats:
    """Four points inside the image, around which the smallest rectangle is most like the part of the box that shows.

    Clipping a corner's x and y turns the box. Sliding the corner along one of its sides does not.
    """
    if corners.min() >= 0 and (corners <= size).all():
        return corners
    candidates = [corners.clip(0, size)]
    for partners in ([1, 0, 3, 2], [3, 2, 1, 0]):
        sides = corners[partners] - corners
        shares = np.divide(candidates[0] - corners, sides, out=np.zeros((4, 2)), where=sides != 0)
        candidates.append((corners + shares.max(axis=1, keepdims=True).clip(0, 1) * sides).clip(0, size))
    shown = np.tile(cut_to_window(corners, np.array([0.0, 0.0, *size])), (len(candidates), 1, 1))
    rectangles = np.array([smallest_rectangle(candidate) for candidate in candidates])
    shared = paired_intersections(rectangles, shown)
    return candidates[int(np.argmax(shared / (oriented_areas(rectangles) + oriented_areas(shown) - shared + 1e-9)))]


def oriented_areas(corners: Floats) -> Floats:
    return np.abs(_cross(corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]))


def oriented_intersections(first: Floats, second: Floats) -> Floats:
    """(M, 4, 2) and (N, 4, 2) corners -> the (M, N) areas that each pair shares."""
    rows, columns = np.nonzero(intersections(hulls(first), hulls(second)) > 0)
    shared = np.zeros((len(first), len(second)))
    shared[rows, columns] = paired_intersections(first[rows], second[columns])
    return shared


def paired_intersections(first: Floats, second: Floats) -> Floats:
    """(n, 4, 2) corners, twice -> the (n,) areas that they share, row by row."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    shared = oriented_areas(second)
    with_area = np.flatnonzero(shared > 0)
    for start in range(0, len(with_area), PAIRS_AT_ONCE):
        rows = with_area[start : start + PAIRS_AT_ONCE]
        shared[rows] *= _covered_shares(first[rows], second[rows])
    return shared


def _covered_shares(covering: Floats, covered: Floats) -> Floats:
    """Pair by pair, the share of `covered` that lies in `covering`.

    In the coordinates in which `covered` is the unit square, that is the signed sum of the square's areas under the
    edges of `covering`. Unlike clipping polygons, this has no special case for edges that touch.
    """
    along, across = covered[:, 1:2] - covered[:, :1], covered[:, 3:] - covered[:, :1]  # (n, 1, 2) each
    offsets, area = covering - covered[:, :1], _cross(along, across)
    x, y = _cross(offsets, across) / area, _cross(along, offsets) / area  # (n, 4) each
    next_x, next_y = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1)

    start_x, end_x = x.clip(0, 1), next_x.clip(0, 1)
    slope = np.divide(next_y - y, next_x - x, out=np.zeros_like(x), where=start_x != end_x)
    start_y, end_y = y + slope * (start_x - x), y + slope * (end_x - x)
    return np.abs(((end_x - start_x) * _mean_height(start_y, end_y)).sum(axis=1))


def _mean_height(start: Floats, end: Floats) -> Floats:
    """Of a straight line between these heights, once it is clipped to 0..1."""

    def integral(height: Floats) -> Floats:
        return height.clip(0, 1) ** 2 / 2 + np.maximum(height - 1, 0)

    if_level = ((start + end) / 2).clip(0, 1)
    return np.divide(integral(end) - integral(start), end - start, out=if_level, where=np.abs(end - start) > 1e-7)


def _cross(first: Floats, second: Floats) -> Floats:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
