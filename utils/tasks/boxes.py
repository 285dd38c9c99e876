"""The task of finding upright boxes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from utils.core.arrays import Array, on_host
from utils.core.boxes import Floats, areas, intersections
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import draw_boxes
from utils.tasks.task import Outputs, Task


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


BOXES: Task = BoxTask()
