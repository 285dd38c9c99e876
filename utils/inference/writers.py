"""Write detections: as YOLO label files, as crops and as COCO results."""

import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from utils.boxes import Floats, xyxy_to_xywh, yolo_rows
from utils.images import Pixels
from utils.inference.detections import Detections


def unique_stems(paths: Sequence[Path]) -> list[str]:
    """An output name for each image. Where two share a stem, the later becomes stem_2, so none is overwritten."""
    reserved = {path.stem.casefold() for path in paths}
    seen = set()
    stems = []
    for path in paths:
        stem = path.stem
        if stem.casefold() in seen:
            stem = next(name for number in count(2) if (name := f"{path.stem}_{number}").casefold() not in reserved)
            reserved.add(stem.casefold())
        seen.add(stem.casefold())
        stems.append(stem)
    return stems


def folder_name(class_name: str) -> str:
    """A class's name as one folder, whatever it holds."""
    return re.sub(r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$', lambda found: f"%{ord(found[0]):02X}", class_name) or "%"


def crop_box(image: Pixels, box_xyxy: Floats) -> Pixels:
    """With YOLOv5's margin: each side grows to 1.02 times its length, plus 10 pixels."""
    margin = (box_xyxy[2:] - box_xyxy[:2]) * 0.01 + 5
    left, top, right, bottom = np.r_[box_xyxy[:2] - margin, box_xyxy[2:] + margin].clip(0).astype(int)
    return image[top:bottom, left:right]


def yolo_text(detections: Detections, size: tuple[int, int], with_conf: bool) -> str:
    """Rows of `class cx cy w h`, as fractions of the image, and then the confidence if asked for."""
    return yolo_rows(detections.cls, detections.xyxy, size, *[detections.conf] * with_conf)


def coco_results(
    detections: Detections, image_id: int | str, category_ids: Sequence[int | str]
) -> list[dict[str, Any]]:
    """Not rounded, so that pycocotools scores the file exactly as val.py scored the boxes."""
    rows = zip(
        detections.cls, xyxy_to_xywh(detections.xyxy.astype(float)).tolist(), detections.conf.tolist(), strict=True
    )
    return [
        {"image_id": image_id, "category_id": category_ids[class_id], "bbox": box, "score": conf}
        for class_id, box, conf in rows
    ]
