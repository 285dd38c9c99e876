"""The task of finding upright boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array, on_host
from utils.core.boxes import Floats, areas, intersections
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import draw_batch, draw_boxes
from utils.tasks.task import Criterion, Outputs, Targets, Task

if TYPE_CHECKING:
    from utils.settings.schema import TrainSettings

FEWEST_SLOTS = 32  # for the objects of one image


class BoxTask:
    name = "boxes"

    def decode(self, outputs: Outputs, cells: Array, classes: Array) -> Instances:
        """Each further output of the head becomes a column of the same name."""
        columns = {name: on_host(values[cells]) for name, values in outputs.items() if name != "scores"}
        return Instances(**columns, classes=on_host(classes), confidence=on_host(outputs["scores"][cells, classes]))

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

    def targets(self, labels: Instances, image_count: int) -> Targets:
        """`boxes_xyxy` (B, slots, 4) and `classes` (B, slots). If there are crowds, also their `ignored_xyxy`."""
        boxes, classes = _padded(labels[~labels.crowd], image_count)
        targets = {"boxes_xyxy": boxes, "classes": classes}
        if labels.crowd.any():
            targets["ignored_xyxy"], _ = _padded(labels[labels.crowd], image_count)
        return targets

    def draw_targets(self, images: Pixels, targets: Targets, names: Sequence[str]) -> Pixels:
        return draw_batch(images, targets["boxes_xyxy"], targets["classes"], names)

    def criterion(self, settings: TrainSettings) -> Criterion:
        from utils.tasks.box_loss import BoxCriterion  # it loads torch

        return BoxCriterion(settings.box_gain, settings.label_smoothing)


def _padded(labels: Instances, image_count: int) -> tuple[Floats, NDArray[np.int64]]:
    """The boxes (B, slots, 4), padded with zeros, and the classes (B, slots), padded with -1."""
    images = labels.image
    slots = np.arange(len(images)) - np.searchsorted(images, images)  # each object's place among its image's
    needed = max(int(slots.max(initial=0)) + 1, FEWEST_SLOTS)
    slot_count = 2 ** (needed - 1).bit_length()  # the next power of two

    boxes = np.zeros((image_count, slot_count, 4), np.float32)
    boxes[images, slots] = labels.boxes_xyxy
    classes = np.full((image_count, slot_count), -1, np.int64)
    classes[images, slots] = labels.classes
    return boxes, classes


BOXES: Task = BoxTask()
