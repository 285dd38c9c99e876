"""What the back ends for exported files share: their input and their output layouts."""

from abc import abstractmethod
from pathlib import Path

import cv2
import numpy as np

from utils.core.arrays import Array, concatenated
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels
from utils.devices.description import DeviceInfo
from utils.errors import InputError, LookonceError
from utils.inference.backends.base import Backend
from utils.storage.card import ModelCard
from utils.tasks.task import Outputs


class ExportedBackend(Backend):
    @abstractmethod
    def run(self, batch: Floats) -> list[Array]:
        """From `network_input`, in the export's own batch size, to its outputs: one, or for masks two."""

    def network_input(self, images: Pixels) -> Floats:
        """(B, 3, H, W) in 0..1, in the export's own type."""
        floats = network_floats(images)
        return floats.astype(np.float16) if self.card.precision == "fp16" else floats

    def __call__(self, images: Pixels) -> Outputs:
        cells, *prototypes = self.run_images(images)
        outputs = _named_outputs(cells, self.card)
        return {**outputs, "prototypes": prototypes[0]} if prototypes else outputs

    def run_images(self, images: Pixels) -> list[Array]:
        """As `run`, for any count of (B, H, W, 3) images, and in fp32."""
        batch_size = self.card.batch_size or len(images)
        runs = []
        for start in range(0, len(images), batch_size):
            batch = images[start : start + batch_size]
            if len(batch) < batch_size:  # fill the last with repeats
                batch = batch.take(range(batch_size), axis=0, mode="clip")
            runs.append(self.run(self.network_input(batch)))
        outputs = runs[0] if len(runs) == 1 else [concatenated(parts) for parts in zip(*runs, strict=True)]
        return [_in_fp32(output[: len(images)]) for output in outputs]

    def only_cpu(self, device: DeviceInfo) -> DeviceInfo:
        """The device of a back end that drives no other."""
        device = device.chosen("cpu") if device.device_type == "auto" else device
        if device.device_type != "cpu" or device.enable_fp16:
            raise device.refusal(self.name, "it takes only --device cpu, without --half.")
        return device

    def unreadable(self, path: Path, error: object) -> InputError:
        reason = " ".join(str(error).split())[:300]
        return InputError(f"{path}: {self.name} cannot run it ({reason}). Export it again, or use another --backend.")

    def unloadable(self, path: Path, error: object, fix: str) -> InputError:
        """On a CPU the file is at fault. Elsewhere it is more likely the device, for which there is this `fix`."""
        if self.device.device_type == "cpu":
            return self.unreadable(path, error)
        return self.device.refusal(self.name, f"{last_line(error)[:200]} {fix}")

    def failed(self, error: object) -> LookonceError:
        """For a model that has loaded, and then fails on a batch."""
        reason = " ".join(str(error).split())[-300:]
        return LookonceError(
            f"{self.name} failed on {self.device} ({reason}). "
            "If memory ran out, lower --batch-size or --imgsz. Otherwise try another --device or --backend."
        )


def last_line(error: object) -> str:
    """A runtime's message begins with the source files that it passed through."""
    return str(error).strip().rpartition("\n")[2]


def network_floats(images: Pixels) -> Floats:
    """(B, H, W, 3) uint8 -> (B, 3, H, W) in 0..1."""
    floats = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    for image, planes in zip(images, floats, strict=True):
        for channel, plane in zip(cv2.split(image), planes, strict=True):  # several times as fast as a transpose
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return floats


def _in_fp32(output: Array) -> Array:
    return output.astype(np.float32, copy=False) if isinstance(output, np.ndarray) else output.float()


def _named_outputs(output: Array, card: ModelCard) -> Outputs:
    """From an export's first output, in any of the layouts that docs/deploying.md describes."""
    if card.nms:
        is_own_class = output[..., 5:] == np.arange(len(card.names))  # (B, max_det, classes)
        scores = np.where(is_own_class, output[..., 4:5], np.float32(0))
        return {"boxes_xyxy": output[..., :4], "scores": scores}
    # With the cells on the last axis, each operation below runs over long rows.
    fields = output if card.layout == "yolov8" else output.swapaxes(1, 2)  # (B, fields, N)
    box_field_count = (4 if card.layout == "yolov8" else 5) + len(card.names)
    fields, shape_fields = fields[:, :box_field_count], fields[:, box_field_count:]
    fields = np.ascontiguousarray(fields) if isinstance(fields, np.ndarray) else fields
    centers, half_sides = fields[:, :2], fields[:, 2:4] / 2
    scores = fields[:, 4:] if card.layout == "yolov8" else fields[:, 5:] * fields[:, 4:5]
    boxes = concatenated([centers - half_sides, centers + half_sides], 1)
    outputs = {"boxes_xyxy": boxes.swapaxes(1, 2), "scores": scores.swapaxes(1, 2)}
    return {**outputs, "fields": shape_fields.swapaxes(1, 2)} if card.task.has_shapes else outputs
