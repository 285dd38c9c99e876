"""Does an export give what its source gives, and how fast?"""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from utils.core.arrays import on_host, wait_for
from utils.core.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.inference.backends.base import Backend
from utils.inference.class_settings import exported_thresholds
from utils.inference.nms import Nms

TOP_CELLS = 20
TIMED_SECONDS = 0.2
# The most by which a score, and a box's edge as a share of its longer side, may differ.
TOLERANCES = {"fp32": (0.005, 0.005), "fp16": (0.05, 0.05), "int8": (0.1, 0.1)}


class Difference(NamedTuple):
    score: float
    box: float

    def allowed(self, precision: str) -> bool:
        return all(found <= most for found, most in zip(self, TOLERANCES[precision], strict=True))


def most_objects(source: Backend, batches: Sequence[Pixels]) -> tuple[int, float]:
    """The number of the picture in which the model finds most, and its best score there."""
    tops = [np.sort(source(batch)["scores"][0].max(axis=1))[-TOP_CELLS:] for batch in batches]
    index = int(np.argmax([top.sum() for top in tops]))
    return index, float(tops[index][-1])


def difference(source: Backend, export: Backend, batch: Pixels) -> Difference:
    """Over the most confident boxes: the largest difference, or for INT8, where all differ, the mean."""
    boxes, scores = _boxes_and_scores(source, batch)
    new_boxes, new_scores = _boxes_and_scores(export, batch)
    shortfall = 0.0  # the most by which a box that the export's NMS kept lies under its class's threshold
    if inside := export.card.nms:
        thresholds = np.broadcast_to(exported_thresholds(export.card), scores.shape[1])
        shortfall = float(np.max(thresholds - new_scores, where=new_scores > 0, initial=0))
        nms = Nms(thresholds, inside["iou_thres"], inside["max_det"], agnostic=inside["agnostic"])
        cells, classes = nms.select(boxes, scores)
        found = Instances(boxes[cells], classes, confidence=scores[cells, classes])
        # A score that is near the threshold may fall on its other side.
        found = found[found.confidence > thresholds[found.classes] + TOLERANCES[export.card.precision][0]][:TOP_CELLS]
        boxes, classes, confidences = found.boxes_xyxy, found.classes, found.confidence
        gaps = _box_gaps(boxes[:, None], new_boxes) + np.abs(new_scores[:, classes].T - confidences[:, None])
        cells = gaps.argmin(axis=1)
    else:
        cells = np.argsort(scores.max(axis=1))[-TOP_CELLS:]
        boxes, classes, confidences = boxes[cells], scores[cells].argmax(axis=1), scores[cells].max(axis=1)
    if not len(cells):
        return Difference(shortfall, 0)
    if export.card.precision == "int8":
        return Difference(
            max(np.abs(new_scores[cells, classes] - confidences).mean().item(), shortfall),
            _box_gaps(boxes, new_boxes[cells]).mean().item(),
        )
    # Cell by cell, no score at all may differ.
    score_gaps = np.abs(new_scores[cells, classes] - confidences if inside else new_scores - scores)
    return Difference(max(score_gaps.max().item(), shortfall), _box_gaps(boxes, new_boxes[cells]).max().item())


def milliseconds(backend: Backend, batch: Pixels) -> float:
    """Per image: the median of the passes after the first two."""
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < TIMED_SECONDS:
        began = time.perf_counter()
        wait_for(backend(batch)["scores"])
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[2:]) / len(batch)


def _boxes_and_scores(backend: Backend, batch: Pixels) -> tuple[Floats, Floats]:
    """Of the batch's first image."""
    outputs = backend(batch)
    return on_host(outputs["boxes_xyxy"][0]), on_host(outputs["scores"][0])


def _box_gaps(boxes_xyxy: Floats, others_xyxy: Floats) -> Floats:
    sides = (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).max(axis=-1)
    return np.abs(boxes_xyxy - others_xyxy).max(axis=-1) / np.maximum(sides, 8)
