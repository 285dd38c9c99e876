"""Outlines: closed polygons, each (P, 2). A point is inside where it lies within an odd number of them."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats

RUN_EDGES = 16  # in a run, which is compared only with the runs that its hull meets
MOST_RUN_PAIRS = 5000  # beyond these, as in a scribble, a sample is compared
PARTS_AT_ONCE = 64  # that are joined to each other; more are joined in halves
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
    if len(outlines) > PARTS_AT_ONCE:
        starts = np.array([outline[0] for outline in outlines])
        halves = np.array_split(starts[:, np.ptp(starts, axis=0).argmax()].argsort(), 2)
        outlines = [joined([outlines[index] for index in half]) for half in halves]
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


def cut_to_image(outline: Floats, size: tuple[int, int]) -> Floats:
    """What lies outside is laid onto the border. An edge gets a point where it leaves, so that it keeps its slope."""
    if outline.min() >= 0 and (outline <= size).all():
        return outline
    for axis, border in ((0, 0), (1, 0), (0, size[0]), (1, size[1])):
        following = np.roll(outline, -1, axis=0)
        start, end = outline[:, axis] - border, following[:, axis] - border
        edges = np.flatnonzero(start * end < 0)
        shares = (start[edges] / (start - end)[edges])[:, None]
        outline = np.insert(outline, edges + 1, outline[edges] + shares * (following - outline)[edges], axis=0)
    return outline.clip(0, size)


def enclosed_area(outline: Floats) -> float:
    return cv2.contourArea(outline.astype(np.float32))


def crossing_point(outline: Floats) -> Floats | None:
    """A place where the outline crosses itself, if there is one."""
    run_count = -(-len(outline) // RUN_EDGES)
    indices = np.arange(run_count)[:, None] * RUN_EDGES + np.arange(RUN_EDGES + 1)
    runs = outline[indices.clip(max=len(outline)) % len(outline)]  # (runs, edges + 1, 2), padded with the first point
    starts, directions = runs[:, :-1], np.diff(runs, axis=1)
    lengths = np.hypot(directions[..., :1], directions[..., 1:])
    normals = directions[..., ::-1] * [-1, 1] / lengths.clip(min=1e-12)
    levels = (normals * starts).sum(axis=2, keepdims=True)

    def straddling(lines: NDArray[np.intp], edges: NDArray[np.intp]) -> NDArray[np.bool_]:
        """(pairs of runs, lines, edges): whether the edge's ends lie on both sides of the other edge's line."""
        distances = normals[lines] @ runs[edges].mT - levels[lines]
        below, above = distances < -TOUCHING_PIXELS, distances > TOUCHING_PIXELS
        return (below[..., :-1] & above[..., 1:]) | (above[..., :-1] & below[..., 1:])

    first, second = _meeting_runs(runs)
    crosses = straddling(first, second) & straddling(second, first).mT
    if not crosses.any():
        return None
    pair, line, edge = np.unravel_index(crosses.argmax(), crosses.shape)
    normal, level = normals[first[pair], line], levels[first[pair], line]
    start, direction = starts[second[pair], edge], directions[second[pair], edge]
    return start + (level - normal @ start) / (normal @ direction) * direction


def _meeting_runs(runs: Floats) -> NDArray[np.intp]:
    """(2, pairs) of runs whose hulls meet, each with itself too."""
    if len(runs) == 1:
        return np.zeros((2, 1), np.intp)
    (left, top), (right, bottom) = runs.min(axis=1).T, runs.max(axis=1).T
    reaches = (left[:, None] <= right) & (top[:, None] <= bottom)
    first, second = pairs = np.array(np.nonzero(reaches & reaches.T))
    pairs = pairs[:, first <= second]
    return pairs[:, :: pairs.shape[1] // MOST_RUN_PAIRS + 1]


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
