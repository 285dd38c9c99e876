"""Run a checkpoint or a TorchScript export with torch."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from models.detector import DetectionModel, folded_copy
from models.fusion import on_feature_grid
from models.heads import Cells
from models.importers.restore import open_checkpoint, restore_model
from models.second_look import SecondLookNetwork
from utils.core.arrays import Array, on_host
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels
from utils.datasets.seen_images import packed_images
from utils.devices.cudnn import true_fp32
from utils.devices.description import DeviceInfo
from utils.devices.probe import visible_gpu_count
from utils.errors import InputError
from utils.inference.backends.device_nms import nms_runs_on
from utils.inference.backends.exported import ExportedBackend
from utils.storage.card import METADATA_KEY, LookCard, ModelCard
from utils.tasks.task import Outputs
from utils.torch_utils import memory_format, network_input, select_device

CONFIG = "config.txt"  # where YOLOv5's TorchScript files keep their metadata


class TorchBackend:
    name = "torch"

    def __init__(self, model: DetectionModel, card: ModelCard, device: DeviceInfo) -> None:
        self.card, self.device = card, device
        self.torch_device = _torch_device(device)
        # In training, this gives the (rows, columns, C) tokens of one input, so that the encoder need not run.
        self.cached_tokens: Callable[[Pixels], torch.Tensor] | None = None
        self.model = model.folded()
        self.model.move_to(self.torch_device)
        self._nms_on_device = nms_runs_on(self.torch_device)
        if device.enable_fp16:
            self.model.half_weights()

    @classmethod
    def of(cls, model: DetectionModel, imgsz: int, device: torch.device) -> TorchBackend:
        """For a model in training, whose device is known to work."""
        card = ModelCard(model.names, model.definition.stride, imgsz, task=model.task, input_spec=model.input_spec)
        return cls(model, card, described(device, DeviceInfo()))

    @classmethod
    def open(cls, path: Path, device: DeviceInfo) -> TorchBackend:
        return cls.of_file(path, checked_device(device))

    @classmethod
    def of_file(cls, path: Path, device: DeviceInfo) -> TorchBackend:
        """On a device that is known to work."""
        stored = open_checkpoint(path)
        model = restore_model(stored, path)
        card = ModelCard(
            model.names,
            model.definition.stride,
            stored.imgsz,
            centered=stored.centered,
            origins=stored.origins,
            fingerprint=stored.fingerprint,
            settings=stored.settings | {"seen_images": packed_images(stored.images)},
            thresholds=stored.thresholds,
            task=stored.task,
            input_spec=stored.input_spec,
            second_look=LookCard(**stored.second_look) if stored.second_look else None,
        )
        return cls(model, card, device)

    @torch.inference_mode()
    def __call__(self, images: Pixels) -> Outputs:
        inputs = network_input(torch.from_numpy(images).to(self.torch_device))
        with true_fp32(self.torch_device):
            cells = self._cells(images, inputs.half() if self.device.enable_fp16 else inputs)
        outputs = {**self.model.geometry(cells), "scores": cells.scores()}
        if self._nms_on_device:
            return outputs
        return {name: on_host(values) for name, values in outputs.items()}

    def _cells(self, images: Pixels, inputs: torch.Tensor) -> Cells:
        """`inputs` is `images` as the network takes them."""
        if self.cached_tokens is None:
            return self.model.cells(inputs)
        tokens = torch.stack([self.cached_tokens(image) for image in images]).permute(0, 3, 1, 2)
        return self.model.cells(inputs, on_feature_grid(tokens.to(inputs.device), inputs))


class TorchLook:
    """Runs a second look's network, always in fp32."""

    def __init__(self, network: SecondLookNetwork, device: torch.device) -> None:
        self._network = folded_copy(network).to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        self._device = device

    @torch.inference_mode()
    def __call__(self, crops: Pixels) -> Floats:
        with true_fp32(self._device):
            return on_host(self._network(network_input(torch.from_numpy(crops).to(self._device))))


class TorchScriptBackend(ExportedBackend):
    name = "torch"

    def __init__(self, path: Path, device: DeviceInfo) -> None:
        check_torchscript()
        self.device = checked_device(device)
        self._device = _torch_device(self.device)
        self._path = path
        self._nms_on_device = nms_runs_on(self._device)
        files = {CONFIG: ""}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # it is deprecated
                self._model = torch.jit.load(path, self._device, files)
            self.card = ModelCard.read(json.loads(files[CONFIG] or "{}").get(METADATA_KEY), path)
        except (RuntimeError, ValueError) as error:
            raise self.unreadable(path, error) from None
        if device.enable_fp16 and self.card.precision != "fp16":
            raise self.device.refusal("TorchScript", "a file keeps its precision. Export it with --half instead.")

    @torch.inference_mode()
    def run(self, batch: Floats) -> list[Array]:
        try:
            with true_fp32(self._device):
                output = self._model(torch.from_numpy(batch).to(self._device))
        except RuntimeError as error:
            if "same device" in str(error):  # torch's own words, for a file that has the CPU traced into it
                raise self.unreadable(self._path, "this file runs only on a CPU") from None
            raise self.failed(error) from None
        outputs = list(output) if isinstance(output, tuple) else [output]
        return outputs if self._nms_on_device else list(map(on_host, outputs))


def check_torchscript() -> None:
    if not hasattr(getattr(torch, "jit", None), "trace"):
        raise InputError(f"torch {torch.__version__} has no TorchScript, which this needs. Use an older torch.")


def checked_device(device: DeviceInfo) -> DeviceInfo:
    """Print the banner, and explain a device that torch cannot use."""
    if device.device_type in ("tensorrt", "opencl"):
        runtime = "--dnn" if device.device_type == "opencl" else "--backend onnxruntime"
        raise device.refusal("torch", f"export the model to ONNX, and run that file with {runtime}.")
    request = str(device.device_id) if device.device_type == "gpu" else device.device_type
    if request == "auto":
        gpu_count = visible_gpu_count()
        request = str(device.device_id % gpu_count) if gpu_count else ""
    if device.threads:
        torch.set_num_threads(device.thread_count)  # it has one pool for the whole process
    return described(select_device(request), device)


def described(device: torch.device, requested: DeviceInfo) -> DeviceInfo:
    return replace(requested, device_type="gpu" if device.type == "cuda" else device.type, device_id=device.index or 0)


def _torch_device(device: DeviceInfo) -> torch.device:
    return torch.device("cuda", device.device_id) if device.device_type == "gpu" else torch.device(device.device_type)
