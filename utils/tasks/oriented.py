"""The task of finding oriented boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from utils.core.arrays import Array, on_host
from utils.core.geometry.affine import hulls
from utils.core.geometry.boxes import Floats
from utils.core.geometry.oriented import (
    corners_of,
    oriented_areas,
    oriented_intersections,
    smallest_rectangle,
    xywhr_of,
)
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import draw_lines, put_captions
from utils.tasks.task import Outputs, Targets, Task, View


class OrientedTask(Task):
    same_object_iou = 0.8  # slanted neighbours share most of their upright boxes

    def completed(self, outputs: Outputs) -> Outputs:
        """A back end gives the box before its turn. NMS compares `corners`, and the upright box is their hull."""
        boxes, angles = on_host(outputs["boxes_xyxy"]), on_host(outputs["fields"])
        centers, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        half_hull = (sides * np.abs(np.cos(angles)) + sides[..., ::-1] * np.abs(np.sin(angles))) / 2
        return {
            "boxes_xyxy": np.concatenate([centers - half_hull, centers + half_hull], axis=-1),
            "scores": on_host(outputs["scores"]),
            "corners": corners_of(np.concatenate([centers, sides, angles], axis=-1)),
        }

    def decode(self, outputs: Outputs, cells: Array, classes: Array, view: View) -> Instances:
        return self._boxes(outputs, cells, classes).with_columns(corners=outputs["corners"][cells])

    def joined(self, parts: Instances, box_xyxy: Floats) -> Instances:
        corners = smallest_rectangle(parts.corners.reshape(-1, 2))
        return super().joined(parts, box_xyxy).with_columns(corners=corners[None])

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """The IoU of the turned boxes. Against a crowd, it is the share of the detection that lies inside."""
        shared = oriented_intersections(found.corners, labels.corners)
        found_areas = oriented_areas(found.corners.astype(np.float64))[:, None]
        union = np.where(labels.crowd, found_areas, found_areas + oriented_areas(labels.corners) - shared)
        return shared / np.maximum(union, 1e-300)

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        corners, classes = instances.corners, instances.classes.tolist()
        highest_corners = corners[np.arange(len(corners)), corners[..., 1].argmin(axis=1)]
        drawn = draw_lines(image, self.sketches(instances), classes, thickness)
        return put_captions(drawn, highest_corners, classes, captions, thickness)

    def sketches(self, instances: Instances) -> list[list[Floats]]:
        return [[corners[[0, 1, 2, 3, 0]]] for corners in instances.corners]

    def shape_values(self, found: Instances) -> dict[str, list[Any]]:
        return {"obb": list(xywhr_of(found.corners))}

    def targets(self, labels: Instances, image_count: int) -> Targets:
        upright = hulls(labels.corners)  # whose centre is the oriented box's
        return super().targets(labels.with_columns(boxes_xyxy=upright), image_count)

    def _learnt(self, objects: Instances) -> Targets:
        return super()._learnt(objects) | {"xywhr": xywhr_of(objects.corners).astype(np.float32)}

    def _labels_in(self, targets: Targets) -> Instances:
        labels = super()._labels_in(targets)
        return labels.with_columns(corners=corners_of(targets["xywhr"][: len(labels)]))
