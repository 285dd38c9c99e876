"""Affine maps. One is a (2, 3) matrix, and a stack of them has one for each object: (n, 2, 3)."""

import numpy as np
from numpy.typing import ArrayLike

from utils.core.geometry.boxes import Floats

IDENTITY = np.eye(2, 3)


def scale_and_shift(factors_xy: ArrayLike = (1, 1), offsets_xy: ArrayLike = (0, 0)) -> Floats:
    """Each is (2,) or (n, 2). The shift comes after the scaling."""
    factors, offsets = np.broadcast_arrays(factors_xy, offsets_xy)
    return np.concatenate([factors[..., None] * np.eye(2), offsets[..., None]], axis=-1)


def move_points(points: Floats, matrix: Floats) -> Floats:
    """(..., P, 2) points by one map, or (n, P, 2) by one for each object."""
    return points @ matrix[..., :2].swapaxes(-1, -2) + matrix[..., None, :, 2]


def chained(first: Floats, then: Floats) -> Floats:
    matrix = then[..., :2] @ first
    matrix[..., 2] += then[..., 2]
    return matrix


def inverted(matrix: Floats) -> Floats:
    linear = np.linalg.inv(matrix[..., :2])
    return np.concatenate([linear, -linear @ matrix[..., 2:]], axis=-1)


def determinants(matrix: Floats) -> Floats:
    """The factor by which areas grow. It is negative for a mirror image."""
    return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]


def hulls(points: Floats) -> Floats:
    """(..., P, 2) -> (..., 4): the upright box around each set of points."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)
