"""Run an ONNX export with ONNX Runtime."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from utils.core.extras import import_onnxruntime
from utils.core.files import cache_folder, read_bytes
from utils.core.geometry.boxes import Floats
from utils.core.logs import warn
from utils.devices.description import DeviceInfo
from utils.devices.runtimes import GPU_ONNXRUNTIME, preload_cuda
from utils.errors import DeviceError
from utils.inference.backends.exported import ExportedBackend
from utils.inference.backends.metadata import onnx_card

PROVIDERS = {"cpu": "CPUExecutionProvider", "gpu": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}
NEEDS = "It needs an NVIDIA GPU with that id, and the CUDA and cuDNN majors that onnxruntime-gpu was built for"
CACHED_MODELS = 8  # whose TensorRT engines are kept


class OnnxRuntimeBackend(ExportedBackend):
    name = "onnxruntime"

    def __init__(self, path: Path, device: DeviceInfo) -> None:
        self.card = onnx_card(path)
        self._runtime = import_onnxruntime()
        if device.device_type == "auto" and PROVIDERS["gpu"] in self._runtime.get_available_providers():
            try:
                self._open(path, device.chosen("gpu"))
                return
            except DeviceError as error:
                warn(f"using the CPU. {error}")
        self._open(path, device.chosen("cpu") if device.device_type == "auto" else device)

    def run(self, batch: Floats) -> list[Floats]:
        try:
            return self._model.run(None, {"images": batch})
        except Exception as error:  # a GPU allocates, and TensorRT may build its engine, only once it has a batch
            raise self.failed(error) from None

    def _open(self, path: Path, device: DeviceInfo) -> None:
        self.device = device
        runtime, provider = self._runtime, PROVIDERS.get(device.device_type)
        if provider is None:
            raise device.refusal(self.name, "it takes --device cpu, a GPU id, or tensorrt. OpenCL needs --dnn.")
        if provider not in runtime.get_available_providers():
            raise device.refusal(
                self.name, f"this build has no {provider}. Use --device cpu, or run: {GPU_ONNXRUNTIME}"
            )
        if device.enable_fp16 and device.device_type != "tensorrt" and self.card.precision != "fp16":
            raise device.refusal(self.name, "only TensorRT converts a model. Export it with --half instead.")
        if device.device_type != "cpu":
            preload_cuda(runtime)

        providers = self._providers(path, device)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = device.thread_count
        options.log_severity_level = 3
        if self.card.second_look or self.card.layout == "look":  # else each one's idle threads take the other's cores
            options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._model = runtime.InferenceSession(path, options, providers=providers, enable_fallback=False)
        except Exception as error:  # its errors have no common base
            raise self.unloadable(path, error, f"{NEEDS}.") from None
        # A provider that fails to load is only warned of, and the CPU takes over.
        if self._model.get_providers()[0] != provider:
            raise device.refusal(self.name, f"{provider} did not load. {NEEDS}; TensorRT also needs its own libraries.")
        self._model.disable_fallback()

    def _providers(self, path: Path, device: DeviceInfo) -> list[tuple[str, dict[str, Any]]]:
        if device.device_type == "cpu":
            return [(PROVIDERS["cpu"], {})]
        cuda: dict[str, Any] = {"device_id": device.device_id, "use_tf32": 0}
        if not self.card.size:
            cuda["cudnn_conv_algo_search"] = "HEURISTIC"  # the default times every algorithm again for each new shape
        if device.device_type == "gpu":
            return [(PROVIDERS["gpu"], cuda)]
        tensorrt = {
            "device_id": device.device_id,
            "trt_fp16_enable": device.enable_fp16 or self.card.precision == "fp16",
            "trt_engine_cache_enable": True,  # building an engine takes minutes
            "trt_engine_cache_path": str(engine_folder(path, self._runtime.__version__)),
        }
        return [(PROVIDERS["tensorrt"], tensorrt), (PROVIDERS["gpu"], cuda)]


def engine_folder(model: Path, runtime_version: str) -> Path:
    """Where TensorRT keeps this model's engines. The folders that were used longest ago are removed.

    An engine holds the weights, but ONNX Runtime finds it by the names of the file and its nodes. In a shared folder,
    a retrained model would get the engine of the one before.
    """
    root = cache_folder() / "tensorrt"
    folder = root / f"{hashlib.sha256(read_bytes(model)).hexdigest()[:32]}-{runtime_version}"
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    with suppress(OSError):  # another process may be removing the same ones
        others = [entry for entry in root.iterdir() if entry.is_dir() and entry != folder]
        others.sort(key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
        for entry in others[CACHED_MODELS - 1 :]:
            shutil.rmtree(entry)
    return folder
