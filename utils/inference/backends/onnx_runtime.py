"""Run an ONNX export with ONNX Runtime."""

from pathlib import Path
from typing import Any

from utils.boxes import Floats
from utils.devices.cpu import usable_cores
from utils.devices.description import DeviceInfo
from utils.devices.runtimes import GPU_ONNXRUNTIME
from utils.errors import DeviceError
from utils.extras import import_onnxruntime
from utils.files import cache_folder
from utils.inference.backends.exported import ExportedBackend, onnx_card
from utils.logs import warn

PROVIDERS = {"cpu": "CPUExecutionProvider", "gpu": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}
NEEDS = "It needs an NVIDIA GPU with that id, and the CUDA and cuDNN majors that onnxruntime-gpu was built for"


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

    def run(self, batch: Floats) -> Floats:
        return self._model.run(None, {"images": batch})[0]

    def _open(self, path: Path, device: DeviceInfo) -> None:
        runtime, provider = self._runtime, PROVIDERS.get(device.device_type)
        if provider is None:
            raise device.refusal(self.name, "it takes --device cpu, a GPU id, or tensorrt. OpenCL needs --dnn.")
        if provider not in runtime.get_available_providers():
            raise device.refusal(
                self.name, f"this build has no {provider}. Use --device cpu, or run: {GPU_ONNXRUNTIME}"
            )
        if device.enable_fp16 and device.device_type != "tensorrt" and self.card.precision != "fp16":
            raise device.refusal(self.name, "only TensorRT converts a model. Export it with --half instead.")
        if device.device_type != "cpu" and hasattr(runtime, "preload_dlls"):
            runtime.preload_dlls()  # finds the CUDA libraries that pip has installed

        options = runtime.SessionOptions()
        options.intra_op_num_threads = usable_cores()  # left alone, it counts the host's, even in a container
        options.log_severity_level = 3
        try:
            self._model = runtime.InferenceSession(path, options, providers=_providers(device), enable_fallback=False)
        except Exception as error:  # its errors have no common base
            if device.device_type == "cpu":
                raise self.unreadable(path, error) from None
            raise device.refusal(self.name, f"{str(error).strip().splitlines()[-1][:200]} {NEEDS}.") from None
        # A provider that fails to load is only warned of, and the CPU takes over.
        if self._model.get_providers()[0] != provider:
            raise device.refusal(self.name, f"{provider} did not load. {NEEDS}; TensorRT also needs its own libraries.")
        self._model.disable_fallback()
        self.device = device


def _providers(device: DeviceInfo) -> list[tuple[str, dict[str, Any]]]:
    if device.device_type == "cpu":
        return [(PROVIDERS["cpu"], {})]
    cuda = PROVIDERS["gpu"], {"device_id": device.device_id, "use_tf32": 0}
    if device.device_type == "gpu":
        return [cuda]
    engines = cache_folder() / "tensorrt"  # building one takes minutes
    engines.mkdir(parents=True, exist_ok=True)
    options = {"trt_fp16_enable": device.enable_fp16, "trt_engine_cache_enable": True}
    return [
        (PROVIDERS["tensorrt"], {"device_id": device.device_id, "trt_engine_cache_path": str(engines), **options}),
        cuda,
    ]
