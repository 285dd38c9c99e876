"""What a model costs for an image on this machine, from decoded pixels to final detections."""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from models.detector import DetectionModel
from models.second_look import SecondLookNetwork
from utils.core.crops import CROP_SIDE, cut_crops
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
DETECT_NMS = Nms(0.25, 0.45, DETECT_MAX_DET)
HEADROOM = 0.9  # of --max-ms, since two timings on one machine differ by about a tenth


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

    def predict(image: Pixels) -> None:
        size = size_of(image)
        predictor.predict([scale_image(image, size, options.framing.long_side(size))], [size], options)

    timings: list[float] = []
    for image in images:
        timings.append(_best_ms(partial(predict, image), repeats=2))  # the first pass at a size sets the kernels up
        if 2 * sum(timings) > TIMING_MS:
            break
    return statistics.mean(timings)


def affordable_crops(
    model: DetectionModel, images: Sequence[Pixels], framing: Framing, max_ms: float, device: torch.device
) -> int:
    """How many crops of an image a second look may take, in the time that this detector leaves of --max-ms."""
    model = model.folded()
    model.look_weights = SecondLookNetwork(model).state_dict()
    card = replace(TorchBackend.of(model, framing.imgsz, device).card, second_look=LookCard([], 0, [], 1, {}))
    predictor = fastest_predictor(model, card, device)
    assert isinstance(predictor, SecondStage)
    left_ms = HEADROOM * max_ms - image_ms(predictor, images, framing)
    frames = np.tile(np.eye(2, 3) * 2 * CROP_SIDE, (LOOK_BATCH, 1, 1))
    batch_ms = _best_ms(lambda: predictor.look.network(cut_crops(images[0], frames)), repeats=5)
    return min(max(int(left_ms / batch_ms), 0) * LOOK_BATCH, MOST_CROPS)


def _best_ms(work: Callable[[], object], repeats: int) -> float:
    timings = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        timings.append(time.perf_counter() - began)
    return 1000 * min(timings)
