"""An image's detections as JSON: a line of predictions.jsonl, which is also the server's answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.shape_columns import SHAPE_COLUMNS
from utils.core.instances import Instances
from utils.tasks.task import Task

JSONL_FORMAT = 1
BASIC_COLUMNS = ("boxes_xyxy", "confidence", "classes")


def prediction_line(
    found: Instances, names: Sequence[str], task: Task, source_name: str, size: tuple[int, int]
) -> dict[str, Any]:
    """For a still image. Each further column of the detections is a key of every box."""
    boxes = basic_boxes(found, names)
    for key, shapes in task.shape_values(found).items():
        for box, shape in zip(boxes, shapes, strict=True):
            box[key] = shape.astype(float).round(4).tolist()
    for key, column in found.columns.items():
        if key not in (*BASIC_COLUMNS, *SHAPE_COLUMNS):
            _add_key(boxes, key, column)
    return {"format": JSONL_FORMAT, "source": source_name, "frame": None, "seconds": None, "size": size, "boxes": boxes}


def basic_boxes(found: Instances, names: Sequence[str]) -> list[dict[str, Any]]:
    corners = found.boxes_xyxy.astype(float).round(2).tolist()
    return [
        {"xyxy": xyxy, "conf": round(confidence, 4), "cls": class_id, "name": names[class_id]}
        for xyxy, confidence, class_id in zip(corners, found.confidence.tolist(), found.classes.tolist(), strict=True)
    ]


def _add_key(boxes: Sequence[dict[str, Any]], key: str, column: NDArray[Any]) -> None:
    """The values are not rounded, since their scale is unknown. JSON has no NaN or infinity, so those are null."""
    values = column.astype(object)
    if np.issubdtype(column.dtype, np.floating):
        values[~np.isfinite(column)] = None
    for box, value in zip(boxes, values.tolist(), strict=True):
        if key in box:
            raise ValueError(f"the column {key} has the name of a key that every box has")
        box[key] = value
