"""What the back ends for exported files share: their input and their output layouts."""

from abc import ABC, abstractmethod
from pathlib import Path

import cv2
import numpy as np

from utils.core.arrays import Array, concatenated
from utils.core.boxes import Floats
from utils.core.images import Pixels
from utils.devices.description import DeviceInfo
from utils.errors import InputError, LookonceError
from utils.storage.card import ModelCard
from utils.tasks.task import Outputs


class ExportedBackend(ABC):
    name: str
    card: ModelCard
    device: DeviceInfo

    @abstractmethod
    def run(self, batch: Floats) -> Array:
        """(B, 3, H, W) in 0..1, in the export's own batch size and type -> its one output."""

    def __call__(self, images: Pixels) -> Outputs:
        inputs = network_floats(images)
        if self.card.precision == "fp16":
            inputs = inputs.astype(np.float16)
        batch_size = self.card.batch_size or len(inputs)
        missing = -len(inputs) % batch_size
        if missing:  # fill the last batch with repeats
            inputs = np.resize(inputs, (len(inputs) + missing, *inputs.shape[1:]))
        outputs = [self.run(inputs[start : start + batch_size]) for start in range(0, len(inputs), batch_size)]
        return _named_outputs(concatenated(outputs)[: len(images)], self.card)

    def unreadable(self, path: Path, error: object) -> InputError:
        reason = " ".join(str(error).split())[:300]
        return InputError(f"{path}: {self.name} cannot run it ({reason}). Export it again, or use another --backend.")

    def failed(self, error: object) -> LookonceError:
        """For a model that has loaded, and then fails on a batch."""
        reason = " ".join(str(error).split())[-300:]
        return LookonceError(
            f"{self.name} failed on {self.device} ({reason}). "
            "If memory ran out, lower --batch-size or --imgsz. Otherwise try another --device or --backend."
        )


def network_floats(images: Pixels) -> Floats:
    """(B, H, W, 3) uint8 -> (B, 3, H, W) in 0..1."""
    floats = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    for image, planes in zip(images, floats, strict=True):
        for channel, plane in zip(cv2.split(image), planes, strict=True):  # several times as fast as a transpose
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return floats


def _named_outputs(output: Array, card: ModelCard) -> Outputs:
    """From an export's one output, in any of the layouts that docs/deploying.md describes."""
    is_on_host = isinstance(output, np.ndarray)
    output = output.astype(np.float32, copy=False) if is_on_host else output.float()
    if card.nms:
        is_own_class = output[..., 5:] == np.arange(len(card.names))  # (B, max_det, classes)
        scores = np.where(is_own_class, output[..., 4:5], np.float32(0))
        return {"boxes_xyxy": output[..., :4], "scores": scores}
    # With the cells on the last axis, each operation below runs over long rows.
    fields = output if card.layout == "yolov8" else output.swapaxes(1, 2)  # (B, fields, N)
    fields = np.ascontiguousarray(fields) if is_on_host else fields
    centers, half_sides = fields[:, :2], fields[:, 2:4] / 2
    scores = fields[:, 4:] if card.layout == "yolov8" else fields[:, 5:] * fields[:, 4:5]
    boxes = concatenated([centers - half_sides, centers + half_sides], 1)
    return {"boxes_xyxy": boxes.swapaxes(1, 2), "scores": scores.swapaxes(1, 2)}
