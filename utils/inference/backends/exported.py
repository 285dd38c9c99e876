"""What the back ends for exported files share: their input, their output layouts and their metadata."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from utils.core.arrays import Array, concatenated
from utils.core.boxes import Floats
from utils.core.files import read_bytes
from utils.core.images import Pixels
from utils.devices.description import DeviceInfo
from utils.errors import InputError, LookonceError
from utils.storage.card import METADATA_KEY, ModelCard
from utils.tasks.task import Outputs

# Protobuf field numbers. MindIR has no metadata, so there the card is a field that its reader passes over.
ONNX_METADATA_FIELD, MINDIR_CARD_FIELD = 14, 2047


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
        size = self.card.batch_size or len(inputs)
        if len(inputs) % size:
            inputs = np.resize(inputs, (len(inputs) + -len(inputs) % size, *inputs.shape[1:]))
        output = concatenated([self.run(inputs[start : start + size]) for start in range(0, len(inputs), size)])
        return decode(output[: len(images)], self.card)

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


def decode(output: Array, card: ModelCard) -> Outputs:
    is_on_host = isinstance(output, np.ndarray)
    output = output.astype(np.float32, copy=False) if is_on_host else output.float()
    if card.nms:
        scores = output[..., 4:5] * (output[..., 5:] == np.arange(len(card.names)))
        return {"boxes_xyxy": output[..., :4], "scores": scores}
    # With the cells on the last axis, each operation below runs over long rows.
    fields = output if card.layout == "yolov8" else output.swapaxes(1, 2)  # (B, fields, N)
    fields = np.ascontiguousarray(fields) if is_on_host else fields
    centers, half_sides = fields[:, :2], fields[:, 2:4] / 2
    scores = fields[:, 4:] if card.layout == "yolov8" else fields[:, 5:] * fields[:, 4:5]
    boxes = concatenated([centers - half_sides, centers + half_sides], 1)
    return {"boxes_xyxy": boxes.swapaxes(1, 2), "scores": scores.swapaxes(1, 2)}


def onnx_card(path: Path) -> ModelCard:
    """Without the onnx package, which a deployment with OpenCV or OpenVINO alone does not have."""
    entries = [dict(_fields(entry)) for number, entry in _fields(read_bytes(path)) if number == ONNX_METADATA_FIELD]
    return ModelCard.read(next((each.get(2) for each in entries if each.get(1) == METADATA_KEY.encode()), None), path)


def mindir_card(path: Path) -> ModelCard:
    return ModelCard.read(dict(_fields(read_bytes(path))).get(MINDIR_CARD_FIELD), path)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and content of each field of a protobuf message that has a length, up to the first damage."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = 0
        for index, byte in enumerate(message[position : position + 10]):
            value |= (byte & 0x7F) << 7 * index
            position += 1
            if byte < 0x80:
                break
        return value

    while position < len(message):
        (number, kind), value = divmod(varint(), 8), varint()
        if kind == 2:
            yield number, message[position : position + value]
            position += value
        elif kind:
            return
