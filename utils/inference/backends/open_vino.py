"""Run an OpenVINO or ONNX export with OpenVINO."""

import threading
from pathlib import Path

from utils.core.extras import openvino_core
from utils.core.geometry.boxes import Floats
from utils.devices.description import DeviceInfo
from utils.devices.runtimes import intel_gpus
from utils.inference.backends.exported import ExportedBackend, last_line
from utils.inference.backends.metadata import onnx_card
from utils.storage.card import METADATA_KEY, ModelCard


class OpenVinoBackend(ExportedBackend):
    name = "openvino"

    def __init__(self, path: Path, device: DeviceInfo) -> None:
        core = openvino_core()
        self.device = device = device.chosen("cpu") if device.device_type == "auto" else device
        if device.device_type not in ("cpu", "gpu"):
            raise device.refusal(self.name, "it takes --device cpu, or the id of an Intel GPU.")
        target = "CPU"
        if device.device_type == "gpu":
            gpus = list(intel_gpus(core))
            if device.device_id >= len(gpus):
                raise device.refusal(
                    self.name,
                    f"it drives only Intel GPUs, and finds {len(gpus)}. Install intel-opencl-icd for one, use "
                    "--device cpu, or run an ONNX export with --backend onnxruntime on an NVIDIA card.",
                )
            target = gpus[device.device_id]
        if device.enable_fp16 and "FP16" not in core.get_property(target, "OPTIMIZATION_CAPABILITIES"):
            raise device.refusal(self.name, "that device has no FP16. Leave out --half; for speed, export with --int8.")
        # Left alone, it would pick bf16 or fp16, which round a box's coordinates to whole pixels or worse.
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f16" if device.enable_fp16 else "f32"}
        if device.threads and target == "CPU":
            options["INFERENCE_NUM_THREADS"] = str(device.thread_count)
        try:
            model = core.read_model(path)
            stored = model.get_rt_info([METADATA_KEY]).astype(str) if model.has_rt_info([METADATA_KEY]) else None
            self.card = onnx_card(path) if path.suffix.lower() == ".onnx" else ModelCard.read(stored, path)
        except RuntimeError as error:
            raise self.unreadable(path, last_line(error)) from None
        try:
            self._request = core.compile_model(model, target, options).create_infer_request()
        except RuntimeError as error:
            raise self.unloadable(path, last_line(error), "Update the GPU's driver, or use --device cpu.") from None
        self._lock = threading.Lock()

    def run(self, batch: Floats) -> list[Floats]:
        with self._lock:
            try:
                return list(self._request.infer(batch, share_inputs=True).to_tuple())
            except RuntimeError as error:
                raise self.failed(last_line(error)) from None
