"""Score any detector's results with pycocotools, so that every benchmark is measured in the same way."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from utils.core.geometry.boxes import xyxy_to_xywh
from utils.core.geometry.task_spec import ONLY_BOXES, TaskSpec
from utils.datasets.formats.shapes.coco_shapes import annotation_fields
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.splits import choose_split, stored_splits


class OrientedEvaluation(COCOeval):
    """COCO's rules, with shapely's IoU of the four corners that each `segmentation` holds."""

    def computeIoU(self, image_id: int, category_id: int) -> Any:
        import shapely

        labels = self._gts[image_id, category_id]
        found = sorted(self._dts[image_id, category_id], key=lambda row: -row["score"])[: self.params.maxDets[-1]]
        if not (labels and found):
            return []
        first, second = (
            shapely.polygons(np.reshape([row["segmentation"] for row in rows], (-1, 4, 2))) for rows in (found, labels)
        )
        shared = shapely.area(shapely.intersection(first[:, None], second))
        return shared / np.maximum(shapely.area(first)[:, None] + shapely.area(second) - shared, 1e-12)


def coco_stats(
    records: Sequence[Record], class_count: int, results: Sequence[Mapping[str, Any]], task: TaskSpec = ONLY_BOXES
) -> list[float]:
    """COCO's metrics, mAP50-95 and mAP50 first. In `results`, images and classes both count from 1."""
    if not results:
        return [0.0] * 12
    annotations: list[dict[str, Any]] = []
    for image_id, record in enumerate(records, 1):
        labels = record.labels
        shapes = annotation_fields(labels, record.size)
        rows = zip(labels.classes, xyxy_to_xywh(labels.boxes_xyxy), labels.area, labels.crowd, shapes, strict=True)
        for class_id, box, area, crowd, shape in rows:
            label = {"category_id": int(class_id) + 1, "bbox": box.tolist(), "area": float(area), "iscrowd": int(crowd)}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **label, **shape})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [
                {"id": number, "width": record.size[0], "height": record.size[1]}
                for number, record in enumerate(records, 1)
            ],
            "categories": [{"id": index + 1} for index in range(class_count)],
            "annotations": annotations,
        }
        truth.createIndex()
        referee = OrientedEvaluation if task.name == "oriented" else COCOeval
        kind = {"masks": "segm", "keypoints": "keypoints"}.get(task.name, "bbox")
        evaluation = referee(truth, truth.loadRes([dict(result) for result in results]), kind)
        if task.keypoints:
            evaluation.params.kpt_oks_sigmas = np.array(task.keypoints.sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats.tolist()


def training_splits(dataset: Dataset) -> tuple[list[Record], list[Record]]:
    """The images that a run from scratch trains on and validates on."""
    return stored_splits(dataset, choose_split(dataset))
