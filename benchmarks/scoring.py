"""Score any detector's results with pycocotools, so that every benchmark is measured in the same way."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from utils.core.boxes import xyxy_to_xywh
from utils.labels.records import Record


def coco_stats(records: Sequence[Record], class_count: int, results: Sequence[Mapping[str, Any]]) -> list[float]:
    """COCO's 12 metrics, mAP50-95 and mAP50 first. In `results`, images and classes both count from 1."""
    if not results:
        return [0.0] * 12
    annotations: list[dict[str, Any]] = []
    for image_id, record in enumerate(records, 1):
        labels = record.labels
        rows = zip(labels.classes, xyxy_to_xywh(labels.boxes_xyxy), labels.area, labels.crowd, strict=True)
        for class_id, box, area, crowd in rows:
            label = {"category_id": int(class_id) + 1, "bbox": box.tolist(), "area": float(area), "iscrowd": int(crowd)}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **label})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": index + 1} for index in range(len(records))],
            "categories": [{"id": index + 1} for index in range(class_count)],
            "annotations": annotations,
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes([dict(result) for result in results]), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats.tolist()
