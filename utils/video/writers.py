"""Write detections: as YOLO label files, as crops and as COCO results."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import write_atomic, writing
from utils.core.geometry.boxes import Floats, xyxy_to_xywh
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.datasets.formats.shapes.coco_shapes import result_fields
from utils.datasets.formats.shapes.yolo_shapes import shape_rows


def free_name(path: Path) -> Path:
    """The first of a.jpg, a2.jpg, a3.jpg... that does not exist."""
    if not path.exists():
        return path
    names = (path.with_stem(f"{path.stem}{number}") for number in count(2))
    return next(name for name in names if not name.exists())


def folder_name(class_name: str) -> str:
    """A class's name, with the characters that a folder's name cannot hold percent-encoded."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", class_name) or "%"


def crop_box(image: Pixels, box_xyxy: Floats) -> Pixels:
    """With YOLOv5's margin: each side grows to 1.02 times its length, plus 10 pixels."""
    margin = (box_xyxy[2:] - box_xyxy[:2]) * 0.01 + 5
    left, top, right, bottom = np.r_[box_xyxy[:2] - margin, box_xyxy[2:] + margin].clip(0).astype(int)
    return image[top:bottom, left:right]


def write_labels(file: Path, found: Instances, size: tuple[int, int], with_conf: bool, corners: bool = False) -> None:
    """YOLO's rows for the box or the shape, then the confidence if asked for, then any id. No boxes, no file."""
    with writing(file.parent):
        file.parent.mkdir(exist_ok=True)
    if len(found) or file.exists():  # with --exist-ok, old boxes must not pass for new ones
        extra_columns = [found.confidence] if with_conf else []
        rows = shape_rows(found, size, *extra_columns, corners=corners)
        if "track_id" in found:
            rows = "".join(f"{row} {id_}\n" for row, id_ in zip(rows.splitlines(), found.track_id, strict=True))
        write_atomic(file, rows, sync=False)


def coco_results(
    detections: Instances, size: tuple[int, int], image_id: int | str, category_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """Not rounded, so that pycocotools scores the file exactly as val.py scored the boxes."""
    rows = zip(
        detections.classes,
        xyxy_to_xywh(detections.boxes_xyxy.astype(float)).tolist(),
        detections.confidence.tolist(),
        result_fields(detections, size),
        strict=True,
    )
    return [
        {"image_id": image_id, "category_id": category_ids[class_id], "bbox": box, "score": conf, **shape}
        for class_id, box, conf, shape in rows
    ]
