"""The task of finding upright boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array, on_host
from utils.core.geometry.boxes import Floats, areas, intersections
from utils.core.geometry.task_spec import ONLY_BOXES, TaskSpec
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import SHEET_CELL, SHEET_IMAGES, draw_boxes, grid_of
from utils.tasks.task import Criterion, Outputs, Targets, Task, View

if TYPE_CHECKING:
    from utils.settings.training import Plan

BOX_OUTPUTS = ("boxes_xyxy", "scores")
FEWEST_SLOTS = 32  # for the objects of one image


class BoxTask:
    """The other tasks build on it, since every object has a box."""

    max_scored = 100
    same_object_iou = 0.5

    def __init__(self, spec: TaskSpec = ONLY_BOXES) -> None:
        self.spec = spec

    @property
    def can_mirror(self) -> bool:
        return True

    def with_sides_swapped(self, instances: Instances, is_mirrored: NDArray[np.bool_]) -> Instances:
        return instances

    def completed(self, outputs: Outputs) -> Outputs:
        return outputs

    def decode(self, outputs: Outputs, cells: Array, classes: Array, view: View) -> Instances:
        """Each further output of the head becomes a column of the same name."""
        further = {name: on_host(values[cells]) for name, values in outputs.items() if name not in BOX_OUTPUTS}
        found = self._boxes(outputs, cells, classes)
        return found.with_columns(**further) if further else found

    def _boxes(self, outputs: Outputs, cells: Array, classes: Array) -> Instances:
        confidence = on_host(outputs["scores"][cells, classes])
        return Instances(on_host(outputs["boxes_xyxy"][cells]), on_host(classes), confidence=confidence)

    def joined(self, parts: Instances, box_xyxy: Floats) -> Instances:
        return parts[:1].with_columns(boxes_xyxy=box_xyxy[None])

    def unscored(self, labels: Instances) -> NDArray[np.bool_]:
        return labels.crowd

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """IoU. Against a crowd, as in COCO, it is the share of the detection that lies inside the crowd."""
        boxes = found.boxes_xyxy.astype(np.float64)
        shared, found_areas = intersections(boxes, labels.boxes_xyxy), areas(boxes)[:, None]
        union = found_areas + areas(labels.boxes_xyxy) - shared
        if "crowd" in labels:
            union = np.where(labels.crowd, found_areas, union)
        return shared / np.maximum(union, 1e-300)

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        return draw_boxes(image, instances.boxes_xyxy, instances.classes.tolist(), captions, thickness)

    def sketches(self, instances: Instances) -> list[list[Floats]]:
        return [[] for _ in range(len(instances))]

    def shape_values(self, found: Instances) -> dict[str, list[Any]]:
        return {}

    def targets(self, labels: Instances, image_count: int) -> Targets:
        """`boxes_xyxy` (B, slots, 4) and `classes` (B, slots). If there are crowds, also their `ignored_xyxy`."""
        boxes, classes = _padded_boxes(labels[~labels.crowd], image_count)
        targets = {"boxes_xyxy": boxes, "classes": classes}
        if labels.crowd.any():
            targets["ignored_xyxy"], _ = _padded_boxes(labels[labels.crowd], image_count)
        return targets

    def draw_targets(self, images: Pixels, targets: Targets, names: Sequence[str]) -> Pixels:
        zoom = SHEET_CELL / max(images.shape[1:3])
        cells = []
        for index, image in enumerate(images[:SHEET_IMAGES]):
            labels = self._labels_in({name: values[index] for name, values in targets.items()}).scaled((zoom, zoom))
            resized = np.asarray(cv2.resize(image, None, fx=zoom, fy=zoom), np.uint8)
            cells.append(self.draw(resized, labels, [names[class_id] for class_id in labels.classes], None))
        return grid_of(cells)

    def _labels_in(self, targets: Targets) -> Instances:
        """From one image's targets."""
        is_label = targets["classes"] >= 0
        return Instances(targets["boxes_xyxy"][is_label], targets["classes"][is_label])

    def criterion(self, plan: Plan) -> Criterion:
        from utils.tasks.box_loss import BoxCriterion  # it loads torch

        # A new class, such as penguin, is often a kind of a kept one, such as bird.
        return BoxCriterion(plan.box_gain, plan.label_smoothing, classes_overlap=plan.keep_classes)


def slots_of(images: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each object's place among those of its image."""
    return np.arange(len(images)) - np.searchsorted(images, images)


def padded(
    values: NDArray[Any], images: NDArray[np.int64], image_count: int, slot_count: int, padding: int = 0
) -> NDArray[Any]:
    """(n, ...) values of objects -> (B, slots, ...). `images`, which is sorted, has each object's image."""
    batch = np.full((image_count, slot_count, *values.shape[1:]), padding, values.dtype)
    batch[images, slots_of(images)] = values
    return batch


def _padded_boxes(labels: Instances, image_count: int) -> tuple[Floats, NDArray[np.int64]]:
    """The boxes (B, slots, 4), padded with zeros, and the classes (B, slots), padded with -1."""
    needed = max(int(np.bincount(labels.image).max(initial=0)), FEWEST_SLOTS)
    slot_count = 2 ** (needed - 1).bit_length()  # the next power of two
    boxes = padded(labels.boxes_xyxy.astype(np.float32), labels.image, image_count, slot_count)
    return boxes, padded(labels.classes.astype(np.int64), labels.image, image_count, slot_count, padding=-1)


BOXES: Task = BoxTask()
