"""An object's mask, in the three forms that it comes in. None of them is as large as its image.

A mask never changes, and keeps its own coordinates. Beside it, a table holds the affine map from those to the image.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.affine import IDENTITY, chained, hulls, inverted, move_points, scale_and_shift
from utils.core.geometry.boxes import Floats, box_corners, intersections, transform_boxes
from utils.core.geometry.outlines import cut_to_image, enclosed_area, filled_grids, joined, traced

MAX_PIXELS = 200_000_000  # of a Bitmap
LOGIT_STEPS = 8  # of a Heatmap's values, for a logit of 1
INSIDE = 128  # a Heatmap's value from which a pixel is the object's
MOST_KEPT_PARTS = 1000  # of a mask, beyond which it is traced anew and they are not compared
TIGHTENING_SIDE = 32  # points a side, at which a cut mask is looked at


class Patch(NamedTuple):
    """A mask as pixels: the part of the image that holds it."""

    left: int
    top: int
    pixels: NDArray[np.bool_]  # (h, w)

    @property
    def box_xyxy(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    def within(self, box_xyxy: Sequence[int]) -> NDArray[np.bool_]:
        """The pixels of a box that lies inside the patch."""
        left, top, right, bottom = box_xyxy
        return self.pixels[top - self.top : bottom - self.top, left - self.left : right - self.left]

    def shared_pixels(self, other: Patch) -> int:
        own, others = self.box_xyxy, other.box_xyxy
        left, top, right, bottom = common = *map(max, own[:2], others[:2]), *map(min, own[2:], others[2:])
        return int(np.count_nonzero(self.within(common) & other.within(common))) if left < right and top < bottom else 0

    def paste(self, canvas: NDArray[np.bool_]) -> None:
        """Add it to an (H, W) image. What lies outside is cut off."""
        height, width = canvas.shape
        left, top, right, bottom = np.clip(self.box_xyxy, 0, (width, height, width, height)).tolist()
        if left < right and top < bottom:
            canvas[top:bottom, left:right] |= self.within((left, top, right, bottom))

    def outlines(self) -> list[Floats]:
        corner = np.array([self.left, self.top])
        return [outline + corner for outline in traced(self.pixels)]


@dataclass(frozen=True, eq=False, slots=True)
class Polygons:
    """A label that was drawn as outlines. Its mask is their union."""

    parts: tuple[Floats, ...]  # (P, 2) each
    image_size: tuple[int, int] = (0, 0)  # what sticks out of this is not scored

    def area(self) -> float:
        return sum(map(enclosed_area, self.parts))

    def outlines(self, matrix: Floats, _box_xyxy: Floats) -> list[Floats]:
        return [move_points(part, matrix) for part in self.parts]

    def patch(self, matrix: Floats, box_xyxy: Floats) -> Patch:
        """Filled by COCO's own code, since a score depends on each pixel of the edge."""
        from pycocotools import mask as coco_masks

        outlines = self.outlines(matrix, box_xyxy)
        hull = hulls(np.concatenate(outlines))
        right, bottom = np.clip(hull[2:] + 2, 1, self.image_size).astype(int).tolist()
        left, top = np.clip(hull[:2] - 2, 0, (right, bottom)).astype(int).tolist()
        encoded = coco_masks.frPyObjects([outline.ravel().tolist() for outline in outlines], bottom, right)
        return Patch(left, top, coco_masks.decode(coco_masks.merge(encoded))[top:, left:].astype(np.bool_))


@dataclass(frozen=True, eq=False, slots=True)
class Bitmap:
    """A label that was painted. As in COCO, it is runs down the columns: background, object, background..."""

    run_ends: NDArray[np.int64]
    height: int
    corner_xy: tuple[int, int] = (0, 0)  # of its first pixel

    @classmethod
    def of(cls, pixels: NDArray[np.bool_], corner_xy: tuple[int, int] = (0, 0)) -> Bitmap:
        changes = np.flatnonzero(np.diff(pixels.T.ravel(), prepend=False))
        return cls(np.append(changes, pixels.size), len(pixels), corner_xy)

    def run_lengths(self) -> NDArray[np.int64]:
        return np.diff(self.run_ends, prepend=0)

    def area(self) -> float:
        return float(self.run_lengths()[1::2].sum())

    def holds(self, points: Floats) -> NDArray[np.bool_]:
        """For (..., 2) points in its own coordinates."""
        column, row = np.moveaxis(np.floor(points - self.corner_xy).astype(np.int64), -1, 0)
        runs = np.searchsorted(self.run_ends, column * self.height + row, side="right")
        return (runs % 2 == 1) & (runs < len(self.run_ends)) & (column >= 0) & (row >= 0) & (row < self.height)

    def decoded(self) -> Patch:
        """The smallest patch that holds it. It must not be empty."""
        last_end = self.run_ends[1::2][-1]
        first_column, end_column = self.run_ends[0] // self.height, -(-last_end // self.height)
        ends = self.run_ends.clip(first_column * self.height, end_column * self.height)
        is_object = np.arange(len(ends)) % 2 == 1
        columns = np.repeat(is_object, np.diff(ends, prepend=first_column * self.height)).reshape(-1, self.height)
        rows = np.flatnonzero(columns.any(axis=0))
        left, top = self.corner_xy
        return Patch(left + int(first_column), top + int(rows[0]), columns[:, rows[0] : rows[-1] + 1].T.copy())

    def outlines(self, matrix: Floats, _box_xyxy: Floats) -> list[Floats]:
        return [move_points(outline, matrix) for outline in self.decoded().outlines()]

    def patch(self, matrix: Floats, _box_xyxy: Floats) -> Patch:
        own = self.decoded()
        if np.array_equal(matrix, IDENTITY):
            return own
        return Heatmap.of_patch(own).patch(matrix, transform_boxes(np.array([own.box_xyxy], np.float64), matrix)[0])


@dataclass(frozen=True, eq=False, slots=True)
class Heatmap:
    """A prediction: coarse logits, which give a smooth edge at any size. The object's box cuts it."""

    values: NDArray[np.uint8]  # (h, w)
    corner_xy: tuple[int, int] = (0, 0)  # of its first cell

    @classmethod
    def of_logits(cls, logits: Floats, corner_xy: tuple[int, int]) -> Heatmap:
        return cls((logits * LOGIT_STEPS + INSIDE).clip(0, 255).astype(np.uint8), corner_xy)

    @classmethod
    def of_patch(cls, patch: Patch) -> Heatmap:
        return cls(np.where(patch.pixels, 255, 0).astype(np.uint8), (patch.left, patch.top))

    def outlines(self, matrix: Floats, box_xyxy: Floats) -> list[Floats]:
        return self.patch(matrix, box_xyxy).outlines()

    def patch(self, matrix: Floats, box_xyxy: Floats) -> Patch:
        left, top, right, bottom = (round(side) for side in box_xyxy.tolist())
        if right <= left or bottom <= top:
            return Patch(left, top, np.zeros((0, 0), np.bool_))
        return Patch(left, top, self.resampled(matrix, (left, top, right, bottom)) >= INSIDE)

    def resampled(self, matrix: Floats, box_xyxy: tuple[int, int, int, int]) -> NDArray[np.uint8]:
        """Its values at the pixels of that box."""
        left, top, right, bottom = box_xyxy
        # OpenCV puts a pixel's centre at whole coordinates, where we put its corner.
        to_patch = matrix.astype(np.float64)
        to_patch[:, 2] += matrix[:, :2] @ np.add(self.corner_xy, 0.5) - (left + 0.5, top + 0.5)
        values = cv2.warpAffine(self.values, to_patch, (right - left, bottom - top), borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(values, np.uint8)


Mask = Polygons | Bitmap | Heatmap


def one_outline(mask: Mask | None, matrix: Floats, box_xyxy: Floats, size: tuple[int, int]) -> Floats:
    """(P, 2) inside the image, for formats with one polygon to an object. With no mask or an empty one, its box."""
    outlines = mask.outlines(matrix, box_xyxy) if mask else []
    if isinstance(mask, Polygons) and len(outlines) > 1:
        boxes = np.array([hulls(outline) for outline in outlines])
        if len(boxes) > MOST_KEPT_PARTS or np.triu(intersections(boxes, boxes), 1).any():
            # Where parts overlap, one outline through them all would have a hole.
            outlines = Polygons(mask.parts, size).patch(matrix, box_xyxy).outlines()
    return cut_to_image(joined(outlines or [box_corners(box_xyxy)]), size)


def sampled(masks: Sequence[Mask | None], matrices: Floats, boxes_xyxy: Floats, side: int) -> NDArray[np.bool_]:
    """(n, side, side): each label's mask at the centres of a grid over its box. All False where it has no mask."""
    cell_sizes = np.maximum(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 1e-6) / side
    to_grids = chained(matrices, scale_and_shift(1 / cell_sizes, -boxes_xyxy[:, :2] / cell_sizes))
    grids = np.zeros((len(masks), side, side), np.bool_)
    centers = np.stack(np.meshgrid(np.arange(side), np.arange(side)), axis=-1) + 0.5
    parts: list[Floats] = []
    owners = []
    for row, mask in enumerate(masks):
        if isinstance(mask, Polygons):
            parts += mask.parts
            owners += [row] * len(mask.parts)
        elif isinstance(mask, Bitmap):
            grids[row] = mask.holds(move_points(centers, inverted(to_grids[row])))
    if parts:
        counts = np.array([len(part) for part in parts])
        by_x, by_y, shifts = np.repeat(to_grids[owners].transpose(2, 0, 1), counts, axis=1)  # (points, 2) each
        x, y = np.concatenate(parts).T[..., None]
        rows, first_parts = np.unique(owners, return_index=True)
        grids[rows] = np.logical_or.reduceat(filled_grids(by_x * x + by_y * y + shifts, counts, side), first_parts)
    return grids


def tightened(masks: Sequence[Mask], matrices: Floats, boxes_xyxy: Floats) -> Floats:
    """Each box, shrunk to what it holds of its label's mask. One that holds nothing is left with no area."""
    grids = sampled(masks, matrices, boxes_xyxy, TIGHTENING_SIDE)
    is_used = np.stack([grids.any(axis=1), grids.any(axis=2)], axis=1)  # (n, 2, side): columns, and rows
    cell_sizes = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) / TIGHTENING_SIDE
    top_left = boxes_xyxy[:, :2] + is_used.argmax(axis=2) * cell_sizes
    bottom_right = boxes_xyxy[:, 2:] - is_used[..., ::-1].argmax(axis=2) * cell_sizes
    return np.hstack([top_left, np.where(is_used.any(axis=2), bottom_right, top_left)])


def mask_column(masks: Sequence[Mask | None]) -> NDArray[np.object_]:
    return np.fromiter(masks, object, len(masks))


def packed(mask: Mask | None) -> Floats:
    """A label's mask as one vector, for a hash or a cache. The first value is the number of polygons."""
    if isinstance(mask, Polygons):
        header = [len(mask.parts), *mask.image_size, *map(len, mask.parts)]
        return np.concatenate([header, *(part.ravel() for part in mask.parts)], dtype=np.float64)
    if isinstance(mask, Bitmap):
        return np.concatenate([[0, *mask.corner_xy, mask.height], mask.run_ends], dtype=np.float64)
    return np.zeros(0)


def unpacked(values: Floats) -> Mask | None:
    if not len(values):
        return None
    part_count, first, second = map(int, values[:3])
    if not part_count:
        return Bitmap(values[4:].astype(np.int64), int(values[3]), (first, second))
    ends = values[3 : 3 + part_count].astype(np.int64).cumsum()
    return Polygons(tuple(np.split(values[3 + part_count :].reshape(-1, 2), ends[:-1])), (first, second))
