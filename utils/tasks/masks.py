"""The task of outlining each object."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array, on_host
from utils.core.extras import require
from utils.core.geometry.affine import IDENTITY, chained, inverted, scale_and_shift
from utils.core.geometry.boxes import Floats, areas, box_corners, intersections, transform_boxes
from utils.core.geometry.masks import Heatmap, Patch, mask_column, sampled
from utils.core.geometry.outlines import joined
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import draw_filled, put_captions
from utils.tasks.task import Outputs, Targets, Task, View, padded, slots_of

GRID_SIDE = 14  # a mask is learnt at this many points a side, over its box
MOST_LEARNT = 128  # masks of one image in a step, which bounds the memory. Every box is learnt.
NEGLIGIBLE_IOU = 0.09  # under what any score or kind of error looks at
SKETCH_TOLERANCE = 0.01  # of a box's longer side


class MaskTask(Task):
    def decode(self, outputs: Outputs, cells: Array, classes: Array, view: View) -> Instances:
        found = self._boxes(outputs, cells, classes)
        prototypes = on_host(outputs["prototypes"])  # (C, rows, columns)
        channels, rows, columns = prototypes.shape
        to_image = chained(scale_and_shift(np.divide(view.input_size, (columns, rows))), view.to_image)
        masks = []
        for coefficients, box in zip(
            on_host(outputs["fields"][cells]),
            transform_boxes(found.boxes_xyxy, inverted(to_image)).tolist(),
            strict=True,
        ):
            # The cells under the box, and one more on each side for interpolating.
            left, top = min(max(int(box[0]) - 1, 0), columns - 1), min(max(int(box[1]) - 1, 0), rows - 1)
            under = prototypes[:, top : math.ceil(box[3]) + 1, left : math.ceil(box[2]) + 1]
            logits = (coefficients @ under.reshape(channels, -1)).reshape(under.shape[1:])
            masks.append(Heatmap.of_logits(logits, (left, top)))
        return found.with_columns(mask=mask_column(masks), mask_matrix=np.tile(to_image, (len(masks), 1, 1)))

    def joined(self, parts: Instances, box_xyxy: Floats) -> Instances:
        left, top, right, bottom = np.r_[np.floor(box_xyxy[:2]), np.ceil(box_xyxy[2:])].astype(int).tolist()
        canvas = np.zeros((bottom - top, right - left), np.bool_)
        for patch in patches_of(parts):
            patch._replace(left=patch.left - left, top=patch.top - top).paste(canvas)
        mask = Heatmap.of_patch(Patch(left, top, canvas))
        return super().joined(parts, box_xyxy).with_columns(mask=mask_column([mask]), mask_matrix=IDENTITY[None])

    def unscored(self, labels: Instances) -> NDArray[np.bool_]:
        require("Scoring masks", "pycocotools")  # a run asks this before it trains, so it is refused at once
        return labels.crowd | ~labels.mask.astype(np.bool_)

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """The masks' IoU, pixel by pixel. A label with no mask counts as a crowd that fills its box.

        It is 0 where the areas alone show it to be under NEGLIGIBLE_IOU, as for a window against its wall.
        """
        label_patches = list(patches_of(labels))
        label_boxes = np.array([patch.box_xyxy for patch in label_patches], np.float64).reshape(-1, 4)
        label_areas = np.array([np.count_nonzero(patch.pixels) for patch in label_patches])
        is_region = self.unscored(labels)
        in_boxes = intersections(found.boxes_xyxy.astype(np.float64).round(), label_boxes)
        may_overlap = in_boxes > np.where(is_region, 0, NEGLIGIBLE_IOU * label_areas)
        similarity = np.zeros(may_overlap.shape)
        rows = np.flatnonzero(may_overlap.any(axis=1))
        for row, patch in zip(rows, patches_of(found[rows]), strict=True):
            area = np.count_nonzero(patch.pixels)
            is_large_enough = is_region | (np.minimum(in_boxes[row], label_areas) > NEGLIGIBLE_IOU * area)
            for column in np.flatnonzero(may_overlap[row] & is_large_enough).tolist():
                shared = patch.shared_pixels(label_patches[column])
                if shared:
                    union = area if is_region[column] else area + label_areas[column] - shared
                    similarity[row, column] = shared / union
        return similarity

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        drawn = draw_filled(image, _outlines(instances), instances.classes.tolist(), thickness)
        return put_captions(drawn, instances.boxes_xyxy[:, :2], instances.classes.tolist(), captions, thickness)

    def sketches(self, instances: Instances) -> list[list[Floats]]:
        sketches: list[list[Floats]] = []
        for outlines, area in zip(_outlines(instances), areas(instances.boxes_xyxy), strict=True):
            tolerance = max(SKETCH_TOLERANCE * math.sqrt(area), 0.75)
            simple = [cv2.approxPolyDP(outline.astype(np.float32), tolerance, True)[:, 0] for outline in outlines]
            sketches.append([np.concatenate([outline, outline[:1]], dtype=np.float32) for outline in simple])
        return sketches

    def shape_values(self, found: Instances) -> dict[str, list[Any]]:
        return {"polygon": [joined(outlines) if outlines else np.zeros((0, 2)) for outlines in _outlines(found)]}

    def targets(self, labels: Instances, image_count: int) -> Targets:
        """Also `masks` (B, M, GRID_SIDE, GRID_SIDE) and `has_mask` (B, M), for each image's first M slots."""
        labels = labels[_learnt_first(labels)]
        targets = super().targets(labels, image_count)
        objects = labels[~labels.crowd]
        objects = objects[slots_of(objects.image) < MOST_LEARNT]
        grids = sampled(objects.mask.tolist(), objects.mask_matrix, objects.boxes_xyxy, GRID_SIDE)
        targets["masks"] = padded(grids, objects.image, image_count)
        targets["has_mask"] = padded(objects.mask.astype(np.bool_), objects.image, image_count)
        return targets

    def _labels_in(self, targets: Targets) -> Instances:
        labels = super()._labels_in(targets)
        grids = targets["masks"][: len(labels)]
        masks: list[Heatmap | None] = [Heatmap.of_patch(Patch(0, 0, grid)) for grid in grids]
        masks += [None] * (len(labels) - len(masks))
        boxes = labels.boxes_xyxy
        matrices = scale_and_shift((boxes[:, 2:] - boxes[:, :2]) / GRID_SIDE, boxes[:, :2])
        return labels.with_columns(mask=mask_column(masks), mask_matrix=matrices)


def _mask_columns(instances: Instances) -> tuple[NDArray[np.object_], Floats, Floats]:
    return instances.mask, instances.mask_matrix, instances.boxes_xyxy


def _outlines(instances: Instances) -> list[list[Floats]]:
    """A label with no mask has its box."""
    return [
        mask.outlines(matrix, box) if mask else [box_corners(box)]
        for mask, matrix, box in zip(*_mask_columns(instances), strict=True)
    ]


def patches_of(instances: Instances) -> Iterator[Patch]:
    """One at a time, since each may be as large as the image."""
    filled = Heatmap.of_patch(Patch(0, 0, np.ones((1, 1), np.bool_)))
    for mask, matrix, box in zip(*_mask_columns(instances), strict=True):
        yield mask.patch(matrix, box) if mask else filled.patch(IDENTITY, box)


def _learnt_first(labels: Instances) -> NDArray[np.int64]:
    """An order within each image that does not follow the label files, so that over a run every mask is learnt.

    It comes from the digits of the augmented boxes, so a batch still depends on nothing but its seed.
    """
    return np.lexsort((labels.boxes_xyxy.sum(axis=1) % 1, labels.image))
