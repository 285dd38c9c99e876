"""Write detections: as YOLO label files and as COCO results."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from utils.boxes import xyxy_to_xywh, xyxy_to_yolo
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


def yolo_text(detections: Detections, size: tuple[int, int], with_conf: bool) -> str:
    """Rows of `class cx cy w h`, as fractions of the image, and then the confidence if asked for."""
    rows = zip(detections.cls, xyxy_to_yolo(detections.xyxy, *size), detections.conf, strict=True)
    return "".join(
        " ".join([str(class_id), *(f"{value:.6g}" for value in ([*box, conf] if with_conf else box))]) + "\n"
        for class_id, box, conf in rows
    )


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
