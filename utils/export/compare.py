"""Does an export give what its source gives, and how fast?"""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from utils.core.arrays import on_host, wait_for
from utils.core.images import Pixels
from utils.core.logs import log, warn
from utils.errors import LookonceError
from utils.export.images import CheckImage
from utils.geometry.boxes import Floats
from utils.inference.backends.base import Backend
from utils.inference.class_settings import exported_thresholds
from utils.inference.nms import Nms
from utils.storage.card import ModelCard
from utils.tasks.registry import task_for

COMPARED_BOXES = 20  # the most confident ones
LOWEST_OBJECT_SCORE = 0.1  # an image whose best score is under this has no object
WARMUP_PASSES, FEWEST_TIMED_PASSES, TIMED_SECONDS = 2, 3, 0.2


class Difference(NamedTuple):
    score: float
    box: float  # of an edge, as a share of the box's longer side
    shape: float | None = None  # of the outputs for a shape, as a share of their spread

    def __str__(self) -> str:
        text = f"scores differ by {self.score:.2g} and boxes by {self.box:.2g} of their size"
        return text if self.shape is None else f"{text}, and shapes by {self.shape:.2g}"


TOLERANCES = {"fp32": Difference(0.005, 0.005), "fp16": Difference(0.05, 0.05), "int8": Difference(0.1, 0.1)}


class ExportCheck:
    """Compares exports with their source, on the image in which the source finds most."""

    def __init__(self, source: Backend, weights: Path, images: Sequence[CheckImage], batch_size: int) -> None:
        top_scores = [_top_scores(source, image.batch) for image in images]
        chosen = int(np.argmax([scores.sum() for scores in top_scores]))
        self._source, self._weights = source, weights
        self._image_path = images[chosen].path
        self._batch = images[chosen].batch.repeat(batch_size, axis=0)
        if top_scores[chosen].max() < LOWEST_OBJECT_SCORE:
            warn(
                f"the model finds nothing in {self._image_path}, so the check is weak. "
                "Name images of its objects with --data."
            )
        self._source_ms = _ms_per_image(source, self._batch)

    def verify(self, export: Backend, format_name: str) -> Difference:
        """Raises LookonceError if the export differs by more than its precision explains."""
        difference = _difference(_cells(self._source, self._batch), _cells(export, self._batch), export.card)
        tolerance = TOLERANCES[export.card.precision]
        if difference.score <= tolerance.score and max(difference.box, difference.shape or 0) <= tolerance.box:
            return difference
        fix = "Try another --opset." if export.card.precision == "fp32" else "Export without --half or --int8."
        raise LookonceError(
            f"the {format_name} export disagrees with {self._weights} on {self._image_path}: {difference}. {fix}"
        )

    def report(self, export: Backend, path: Path, difference: Difference) -> dict[str, float]:
        """Time the export, print its figures, and return them as --json names them."""
        ms = _ms_per_image(export, self._batch)
        log(
            f"{path}: {difference} on {self._image_path.name}; "
            f"{ms:.1f} ms per image, where torch on the CPU takes {self._source_ms:.1f}"
        )
        differences = {"score_difference": difference.score, "box_difference": difference.box}
        if difference.shape is not None:
            differences["shape_difference"] = difference.shape
        return {**differences, "ms": ms, "torch_ms": self._source_ms}


class CellOutputs(NamedTuple):
    """A back end's outputs for one image."""

    boxes_xyxy: Floats  # (N, 4)
    scores: Floats  # (N, classes)
    shapes: dict[str, Floats]  # whatever else it gives


def _difference(source: CellOutputs, export: CellOutputs, card: ModelCard) -> Difference:
    """Over the most confident boxes: the largest difference, or for INT8, where all differ, the mean."""
    if card.nms:
        score_gaps, box_gaps, under_threshold = _gaps_after_nms(source, export, card)
    else:
        score_gaps, box_gaps = _gaps_by_cell(source, export, all_scores=card.precision != "int8")
        under_threshold = 0.0
    if not len(box_gaps):
        return Difference(under_threshold, 0)
    summary = np.mean if card.precision == "int8" else np.max
    score_gap = max(float(summary(score_gaps)), under_threshold)
    return Difference(score_gap, float(summary(box_gaps)), _shape_gap(source, export))


def _shape_gap(source: CellOutputs, export: CellOutputs) -> float | None:
    """The median over the most confident cells, since an oriented box at its wrap-around may list its corners anew."""
    if not source.shapes:
        return None
    cells = np.argsort(source.scores.max(axis=1))[-COMPARED_BOXES:]

    def by_cell(shapes: dict[str, Floats]) -> Floats:
        if "prototypes" in shapes:  # each cell's mask
            return shapes["fields"][cells] @ shapes["prototypes"].reshape(len(shapes["prototypes"]), -1)
        return np.hstack([values[cells].reshape(len(cells), -1) for values in shapes.values()])

    expected = by_cell(source.shapes)
    return float(np.median(np.abs(by_cell(export.shapes) - expected).mean(axis=1)) / max(expected.std(), 1))


def _gaps_by_cell(source: CellOutputs, export: CellOutputs, all_scores: bool) -> tuple[Floats, Floats]:
    """The gaps in the scores and in the boxes of the most confident cells. `all_scores` takes every score instead."""
    cells = np.argsort(source.scores.max(axis=1))[-COMPARED_BOXES:]
    score_gaps = np.abs(export.scores - source.scores)
    if not all_scores:
        score_gaps = score_gaps[cells, source.scores[cells].argmax(axis=1)]
    return score_gaps, _box_gaps(source.boxes_xyxy[cells], export.boxes_xyxy[cells])


def _gaps_after_nms(source: CellOutputs, export: CellOutputs, card: ModelCard) -> tuple[Floats, Floats, float]:
    """For an export with NMS inside: the gaps from each of the source's detections to the export's nearest one.

    The third item is the most by which a detection of the export lies under its class's threshold.
    """
    assert card.nms
    thresholds = np.broadcast_to(exported_thresholds(card), source.scores.shape[1])
    under_threshold = float(np.max(thresholds - export.scores, where=export.scores > 0, initial=0))

    nms = Nms(thresholds, card.nms["iou_thres"], card.nms["max_det"], agnostic=card.nms["agnostic"])
    cells, classes = nms.select(source.boxes_xyxy, source.scores)
    # A score that is near the threshold may fall on its other side.
    is_clear = source.scores[cells, classes] > thresholds[classes] + TOLERANCES[card.precision].score
    cells, classes = cells[is_clear][:COMPARED_BOXES], classes[is_clear][:COMPARED_BOXES]

    # Both are (the source's detections, the export's rows).
    score_gaps = np.abs(export.scores[:, classes].T - source.scores[cells, classes][:, None])
    box_gaps = _box_gaps(source.boxes_xyxy[cells, None], export.boxes_xyxy)
    nearest = np.arange(len(cells)), (box_gaps + score_gaps).argmin(axis=1)
    return score_gaps[nearest], box_gaps[nearest], under_threshold


def _box_gaps(boxes_xyxy: Floats, others_xyxy: Floats) -> Floats:
    long_sides = (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).max(axis=-1)
    return np.abs(boxes_xyxy - others_xyxy).max(axis=-1) / np.maximum(long_sides, 8)


def _cells(backend: Backend, batch: Pixels) -> CellOutputs:
    """Of the batch's first image."""
    completed = task_for(backend.card.task).completed(backend(batch))
    outputs = {name: on_host(values[0]) for name, values in completed.items()}
    return CellOutputs(outputs.pop("boxes_xyxy"), outputs.pop("scores"), outputs)


def _top_scores(backend: Backend, batch: Pixels) -> Floats:
    return np.sort(_cells(backend, batch).scores.max(axis=1))[-COMPARED_BOXES:]


def _ms_per_image(backend: Backend, batch: Pixels) -> float:
    """The median of the passes after the warm-up."""
    seconds: list[float] = []
    while len(seconds) < WARMUP_PASSES + FEWEST_TIMED_PASSES or sum(seconds[WARMUP_PASSES:]) < TIMED_SECONDS:
        began = time.perf_counter()
        wait_for(backend(batch)["scores"])
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds[WARMUP_PASSES:]) / len(batch)
