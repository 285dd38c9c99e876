"""Outlines: closed polygons, each (P, 2). A point is inside where it lies within an odd number of them."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.geometry.boxes import Floats

EDGES_AT_ONCE = 256  # that are compared with all others
TOUCHING_PIXELS = 0.5  # an edge that passes another by less than this does not cross it
JOINING_POINTS = 200  # of each outline, among which the nearest pair is sought


def traced(pixels: NDArray[np.bool_]) -> list[Floats]:
    """The outlines of a bitmap's parts and holes. They run along the pixels' edges, not through their centres."""
    if not pixels.size:
        return []
    padded = np.pad(pixels, 1)
    pixel_corners = padded[:-1, :-1] | padded[:-1, 1:] | padded[1:, :-1] | padded[1:, 1:]
    contours, _ = cv2.findContours(pixel_corners.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [contour[:, 0].astype(np.float64) for contour in contours]


def joined(outlines: Sequence[Floats]) -> Floats:
    """One outline with the same inside. The parts and holes are linked by cuts of no width."""
    whole, *others = sorted(outlines, key=enclosed_area, reverse=True)  # so that a hole comes after its part
    for outline in others:
        at, start = _nearest_pair(whole, outline)
        whole = np.concatenate([whole[: at + 1], outline[start:], outline[: start + 1], whole[at:]])
    return whole


def _nearest_pair(first: Floats, second: Floats) -> tuple[int, int]:
    first_step, second_step = (len(outline) // JOINING_POINTS + 1 for outline in (first, second))
    distances = np.linalg.norm(first[::first_step, None] - second[::second_step], axis=2)
    row, column = divmod(int(distances.argmin()), distances.shape[1])
    return row * first_step, column * second_step


def enclosed_area(outline: Floats) -> float:
    return cv2.contourArea(outline.astype(np.float32))


def crossing_point(outline: Floats) -> Floats | None:
    """A place where the outline crosses itself, if there is one."""
    directions = np.roll(outline, -1, axis=0) - outline
    lengths = np.hypot(*directions.T).clip(min=1e-12)
    normals = directions[:, ::-1] * [-1, 1] / lengths[:, None]
    levels = (normals * outline).sum(axis=1)

    def straddling(lines: slice, edges: slice) -> NDArray[np.bool_]:
        """(lines, edges): whether the edge's ends lie on both sides of the other edge's line."""
        start = normals[lines] @ outline[edges].T - levels[lines, None]
        end = start + normals[lines] @ directions[edges].T
        return (np.minimum(start, end) < -TOUCHING_PIXELS) & (np.maximum(start, end) > TOUCHING_PIXELS)

    for first in range(0, len(outline), EDGES_AT_ONCE):
        some, others = slice(first, first + EDGES_AT_ONCE), slice(first, None)
        crosses = straddling(some, others) & straddling(others, some).T
        if crosses.any():
            line, edge = np.argwhere(crosses)[0] + first
            share = (levels[line] - normals[line] @ outline[edge]) / (normals[line] @ directions[edge])
            return outline[edge] + share * directions[edge]
    return None


def filled_grids(points: Floats, counts: NDArray[np.int64], side: int) -> NDArray[np.bool_]:
    """(outlines, side, side): which cells' centres each outline holds. Many small fills by OpenCV would be slower.

    `points` has all the outlines end to end, in units of cells, and `counts` how many points each has.
    """
    ends = np.cumsum(counts)
    following = np.arange(1, len(points) + 1)
    following[ends - 1] = ends - counts
    (x, y), (next_x, next_y) = points.T, points[following].T

    # Where an edge crosses a row's centre line, every cell to the right of it changes sides.
    row_centers = np.arange(side) + 0.5
    edges, rows = np.nonzero((y[:, None] <= row_centers) != (next_y[:, None] <= row_centers))
    crossing_x = x[edges] + (rows + 0.5 - y[edges]) * (next_x - x)[edges] / (next_y - y)[edges]
    columns = np.ceil(crossing_x - 0.5).clip(0, side).astype(np.int64)
    owners = np.repeat(np.arange(len(counts)), counts)[edges]
    shape = len(counts), side, side + 1
    crossings = np.bincount(np.ravel_multi_index((owners, rows, columns), shape), minlength=np.prod(shape))
    return crossings.reshape(shape).cumsum(axis=2)[..., :side] % 2 == 1
