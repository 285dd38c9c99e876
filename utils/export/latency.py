"""What a model costs for an image on this machine, from decoded pixels to final detections."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch

from models.detector import DetectionModel
from models.second_look import SecondLookNetwork
from utils.core.images import Pixels, read_image, scale_image
from utils.core.logs import quiet
from utils.core.tiling import Framing
from utils.datasets.labels.records import Record
from utils.devices.description import DeviceInfo
from utils.export.graph import LOOK_BATCH, Graph
from utils.export.writer import ExportWriter
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.letterbox import size_of
from utils.inference.loading import as_predictor, open_backend
from utils.inference.nms import DETECT_MAX_DET, Nms
from utils.inference.predictor import PredictOptions, Predictor
from utils.inference.second_look import MOST_CROPS, SecondStage
from utils.storage.card import LookCard, ModelCard

OPSET = 17
TIMED_IMAGES, TIMING_MS = 6, 1000
DETECT_NMS = Nms(0.25, 0.45, DETECT_MAX_DET)  # fixed, so that the times of all runs compare
HEADROOM = 0.85  # of --max-ms, since timings on one machine differ by a tenth, and NMS takes longer with objects


def fastest_predictor(model: DetectionModel, card: ModelCard, device: torch.device) -> Predictor:
    """On a CPU that is an ONNX export of any size, if the packages for one are installed. Otherwise it is torch."""
    if device.type != "cpu" or not (find_spec("onnx") and find_spec("onnxruntime")):
        backend = TorchBackend.of(model, card.imgsz, device)
        backend.card = card
        return as_predictor(backend, Path(), None, None)
    with tempfile.TemporaryDirectory() as scratch, quiet(True):
        writer = ExportWriter(Graph(model, card), Path(scratch), "model", OPSET, (), None)
        file = writer.with_look_inside("onnx").stage("onnx")
        return as_predictor(open_backend(file, "onnxruntime", DeviceInfo(device_type="cpu"), None), file, None, None)


def timed_images(records: Sequence[Record], framing: Framing) -> list[Pixels]:
    """A few, spread over the records, at their full size."""
    chosen = records[:: max(len(records) // TIMED_IMAGES, 1)][:TIMED_IMAGES]
    return [read_image(record.path, record.size, spec=framing.input_spec) for record in chosen]


def image_ms(predictor: Predictor, images: Sequence[Pixels], framing: Framing) -> float:
    """The mean over as many of these full-size images as fit in a moment, one at a time."""
    options = PredictOptions(framing._replace(detail=predictor.detail), DETECT_NMS, predictor.card.size)

    def predicting_ms(image: Pixels) -> float:
        began, size = time.perf_counter(), size_of(image)
        predictor.predict([scale_image(image, size, options.framing.long_side(size))], [size], options)
        return 1000 * (time.perf_counter() - began)

    timings: list[float] = []
    for image in images:
        timings.append(min(predicting_ms(image), predicting_ms(image)))  # the first pass at a size sets the kernels up
        if 2 * sum(timings) > TIMING_MS:
            break
    return statistics.mean(timings)


def affordable_crops(
    model: DetectionModel, images: Sequence[Pixels], framing: Framing, max_ms: float, device: torch.device
) -> int:
    """The most crops of an image with which a second look keeps this detector within --max-ms. It may be 0."""
    model = model.folded()
    model.look_weights = SecondLookNetwork(model).state_dict()  # an untrained one takes as long
    class_ids = list(range(len(model.names)))
    look_card = LookCard(class_ids, MOST_CROPS, [0] * len(class_ids), 1, {})
    card = ModelCard(model.names, model.definition.stride, framing.imgsz, task=model.task, second_look=look_card)
    predictor = fastest_predictor(model, card, device)
    assert isinstance(predictor, SecondStage)
    for most_crops in range(MOST_CROPS, 0, -LOOK_BATCH):
        look = replace(predictor.look, card=replace(look_card, most_crops=most_crops))
        if image_ms(replace(predictor, look=look), images, framing) <= HEADROOM * max_ms:
            return most_crops
    return 0
