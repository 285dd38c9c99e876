"""Does an export give what its source gives, and how fast?"""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import on_host, wait_for
from utils.core.crops import cut_crops, frames_around
from utils.core.geometry.boxes import Floats, box_corners
from utils.core.images import PAD_VALUE, Pixels
from utils.core.logs import log
from utils.errors import LookonceError
from utils.export.images import CheckImage
from utils.inference.backends.base import Backend
from utils.inference.loading import as_predictor
from utils.inference.nms import Nms
from utils.inference.options import exported_thresholds
from utils.inference.predictor import Predictor
from utils.inference.second_look import SecondStage
from utils.storage.card import ModelCard
from utils.tasks.registry import task_for

COMPARED_BOXES = 20  # the most confident ones
LOWEST_OBJECT_SCORE = 0.1  # lower scores lie so close together that rounding decides which of them NMS keeps
WARMUP_PASSES, FEWEST_TIMED_PASSES, TIMED_SECONDS = 2, 3, 0.2

Indices = NDArray[np.int64]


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
        chosen = max(images, key=lambda image: _top_scores(source, image.batch).sum())
        self._source, self._weights = source, weights
        self._image_path = chosen.path
        self._batch = chosen.batch.repeat(batch_size, axis=0)
        self._source_ms = _ms_per_image(source, self._batch)

    def expects_boxes(self, card: ModelCard) -> bool:
        """False for an export with NMS inside that is right to find nothing, as a broken one would."""
        return not card.nms or len(_clear_detections(_cells(self._source, self._batch), card)[0]) > 0

    def verify(self, export: Backend, format_name: str) -> Difference:
        """Raises LookonceError if the export differs by more than its precision explains."""
        difference = self._verify_on(self._batch, export, format_name)
        if not export.card.size:  # tracing may have fixed a size that is meant to be free
            margins = (0, 0), (0, 0), (0, export.card.stride), (0, 0)
            wider = np.pad(self._batch, margins, constant_values=PAD_VALUE)
            self._verify_on(wider.repeat(2, axis=0), export, format_name)
        return difference

    def verify_look(self, export: Predictor, format_name: str) -> None:
        """Likewise for its second look, on crops of the source's most confident boxes."""
        source = as_predictor(self._source, self._weights, isinstance(export, SecondStage), None)
        if not (isinstance(export, SecondStage) and isinstance(source, SecondStage)):
            return
        cells = _cells(self._source, self._batch[:1])
        boxes = cells.boxes_xyxy[np.argsort(cells.scores.max(axis=1))[-COMPARED_BOXES:]]
        crops = cut_crops(self._batch[0], frames_around(box_corners(boxes)))
        # tanh bounds a mask's logits, and leaves the other fields much as they are.
        gap = np.abs(np.tanh(export.look.network(crops)) - np.tanh(source.look.network(crops))).max()
        if not gap <= TOLERANCES["fp32"].score:
            raise LookonceError(
                f"the second look of the {format_name} export differs from that of {self._weights} by {gap:.2g}. "
                f"{_other_way(format_name)}, or --refine false."
            )

    def _verify_on(self, batch: Pixels, export: Backend, format_name: str) -> Difference:
        difference = _difference(_cells(self._source, batch[:1]), _cells(export, batch), export.card)
        score, box, _ = TOLERANCES[export.card.precision]
        if difference.score <= score and difference.box <= box and (difference.shape or 0) <= box:  # NaN fails
            return difference
        fix = f"{_other_way(format_name)}." if export.card.precision == "fp32" else "Export without --half or --int8."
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


def _other_way(format_name: str) -> str:
    return "Try --include onnx" if format_name in ("ncnn", "tflite", "torchscript") else "Try another --opset"


class CellOutputs(NamedTuple):
    """A back end's outputs for one image."""

    boxes_xyxy: Floats  # (N, 4)
    scores: Floats  # (N, classes)
    shapes: dict[str, Floats]  # whatever else it gives

    def most_confident(self) -> Indices:
        return np.argsort(self.scores.max(axis=1))[-COMPARED_BOXES:]


def _difference(source: CellOutputs, export: CellOutputs, card: ModelCard) -> Difference:
    """Over the most confident boxes: the largest difference, or for INT8, where all differ, the mean."""
    summary = np.mean if card.precision == "int8" else np.max
    if not card.nms:
        cells = source.most_confident()
        score_gaps = np.abs(export.scores - source.scores)
        if card.precision == "int8":  # the scores of the background would hide a fault in the mean
            score_gaps = score_gaps[cells, source.scores[cells].argmax(axis=1)]
        box_gaps = _box_gaps(source.boxes_xyxy[cells], export.boxes_xyxy[cells])
        return Difference(float(summary(score_gaps)), float(summary(box_gaps)), _shape_gap(source, export))

    # NMS inside must give the source's detections, and nothing that the source's cells lack.
    thresholds = exported_thresholds(card)
    rows = np.flatnonzero(export.scores.any(axis=1))[:COMPARED_BOXES]
    if not len(rows) and not np.any(thresholds):
        return Difference(float(source.scores.max()), np.inf)
    missing = _gaps_to_nearest(source, *_clear_detections(source, card), export)
    invented = _gaps_to_nearest(export, rows, export.scores[rows].argmax(axis=1), source)
    score_gap, box_gap = np.max([(0, 0), *(summary(gaps, axis=1) for gaps in (missing, invented) if gaps.size)], axis=0)
    under_threshold = np.max(thresholds - export.scores, where=export.scores > 0, initial=0)
    return Difference(float(np.maximum(score_gap, under_threshold)), float(box_gap))


def _shape_gap(source: CellOutputs, export: CellOutputs) -> float | None:
    """The median over the most confident cells, since an oriented box at its wrap-around may list its corners anew."""
    if not source.shapes:
        return None
    cells = source.most_confident()

    def by_cell(shapes: dict[str, Floats]) -> Floats:
        if "prototypes" in shapes:  # each cell's mask
            return shapes["fields"][cells] @ shapes["prototypes"].reshape(len(shapes["prototypes"]), -1)
        return np.hstack([values[cells].reshape(len(cells), -1) for values in shapes.values()])

    expected = by_cell(source.shapes)
    return float(np.median(np.abs(by_cell(export.shapes) - expected).mean(axis=1)) / max(expected.std(), 1))


def _clear_detections(source: CellOutputs, card: ModelCard) -> tuple[Indices, Indices]:
    """The cells and classes that the export's NMS must keep. A score near the threshold may fall on its other side."""
    assert card.nms
    thresholds = np.broadcast_to(exported_thresholds(card), source.scores.shape[1])
    nms = Nms(thresholds, card.nms["iou_thres"], card.nms["max_det"], agnostic=card.nms["agnostic"])
    cells, classes = nms.select(source.boxes_xyxy, source.scores)
    lowest = np.maximum(thresholds[classes] + TOLERANCES[card.precision].score, LOWEST_OBJECT_SCORE)
    is_clear = source.scores[cells, classes] > lowest
    return cells[is_clear][:COMPARED_BOXES], classes[is_clear][:COMPARED_BOXES]


def _gaps_to_nearest(outputs: CellOutputs, cells: Indices, classes: Indices, others: CellOutputs) -> Floats:
    """(2, cells): the gaps in the score and in the box from each of these detections to the nearest of `others`."""
    score_gaps = np.abs(others.scores[:, classes].T - outputs.scores[cells, classes][:, None])  # (cells, others)
    box_gaps = _box_gaps(outputs.boxes_xyxy[cells, None], others.boxes_xyxy)
    nearest = np.arange(len(cells)), (box_gaps + score_gaps).argmin(axis=1)
    return np.stack([score_gaps[nearest], box_gaps[nearest]])


def _box_gaps(boxes_xyxy: Floats, others_xyxy: Floats) -> Floats:
    long_sides = (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).max(axis=-1)
    return np.abs(boxes_xyxy - others_xyxy).max(axis=-1) / np.maximum(long_sides, 8)


def _cells(backend: Backend, batch: Pixels) -> CellOutputs:
    """Of the batch's last image, which a fault in batching would reach."""
    completed = task_for(backend.card.task).completed(backend(batch))
    outputs = {name: on_host(values[-1]) for name, values in completed.items()}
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
