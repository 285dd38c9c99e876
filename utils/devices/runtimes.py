"""Which inference runtimes can really use a GPU here. Several list a GPU that they then pass over in silence."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from utils.core.extras import PYTHON, import_onnxruntime, import_openvino, openvino_core
from utils.devices.machine import Gpu, Machine

GPU_ONNXRUNTIME = f"{PYTHON} -m pip uninstall -y onnxruntime && {PYTHON} -m pip install onnxruntime-gpu"
# A whole ONNX file (IR 8, opset 13) of one node, y = Relu(x), on a float vector of length 1.
PROBE_MODEL = bytes.fromhex(
    "08083a330a0c0a0178120179220452656c751201675a0f0a0178120a0a0808"
    "0112040a020801620f0a0179120a0a08080112040a0208014202100d"
)


def probe_runtimes(machine: Machine) -> dict[str, dict[str, Any]]:
    """By runtime: its `version` (None if it is not installed), `gpu` (true or false) and a `note`."""
    working = [gpu.name for gpu in machine.gpus if not gpu.kernel_error]
    if machine.mps:
        working.append("Apple GPU")
    report = {"torch": _entry(machine.torch_version, bool(working), ", ".join(working) or "CPU only")}
    for name, module, probe in (
        ("opencv", "cv2", _opencv),
        ("onnxruntime", "onnxruntime", _onnxruntime),
        ("openvino", "openvino", _openvino),
    ):
        try:
            report[name] = probe(machine) if find_spec(module) else _entry(None, False, "not installed")
        except Exception as error:  # a broken installation is a finding, whatever it raises
            report[name] = _entry(None, False, f"installed, but it fails: {error}")
    return report


def _entry(version: str | None, gpu: bool, note: str) -> dict[str, Any]:
    return {"version": version, "gpu": gpu, "note": note}


def opencv_has_cuda() -> bool:
    import cv2

    # The answer is an array of targets in which 0 is one, so its length counts, not its truth.
    return len(cv2.dnn.getAvailableTargets(cv2.dnn.DNN_BACKEND_CUDA)) > 0 and cv2.cuda.getCudaEnabledDeviceCount() > 0


def opencv_heeds_target() -> bool:
    """Only the engine of OpenCV 4 runs anywhere but on the CPU. 5.0 still has it, as ENGINE_CLASSIC."""
    import cv2

    return hasattr(cv2.dnn, "ENGINE_CLASSIC") or not hasattr(cv2.dnn, "ENGINE_AUTO")


def preload_cuda(onnxruntime: Any) -> None:
    """Let ONNX Runtime find the CUDA libraries that pip has installed. It can from version 1.21."""
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


def opencv_cuda_flags(cards: Sequence[Gpu]) -> str:
    known = sorted({f"{gpu.capability[0]}.{gpu.capability[1]}" for gpu in cards if gpu.capability})
    capabilities = ",".join(known) or "<your card's compute capability; the driver shows none here>"
    return f"-D WITH_CUDA=ON -D WITH_CUDNN=ON -D OPENCV_DNN_CUDA=ON -D CUDA_ARCH_BIN={capabilities}"


def intel_gpus(core: Any) -> dict[str, str]:
    """By OpenVINO's name for each. It also lists other makers' cards, which it does not support."""
    gpus = [device for device in core.available_devices if device.startswith("GPU")]
    names = {gpu: core.get_property(gpu, "FULL_DEVICE_NAME") for gpu in gpus}
    return {gpu: name for gpu, name in names.items() if "Intel" in name}


def _opencv(machine: Machine) -> dict[str, Any]:
    import cv2

    if opencv_has_cuda():
        if not opencv_heeds_target():
            return _entry(cv2.__version__, False, "this version may use the CPU whatever it is told; use 4.x or 5.0")
        return _entry(cv2.__version__, True, "CUDA")
    fix = (
        f"; build 4.x or 5.0 with opencv_contrib and {opencv_cuda_flags(machine.driver_gpus)}"
        if machine.driver_gpus
        else ""
    )
    return _entry(cv2.__version__, False, f"this build has no CUDA{fix}")


def _onnxruntime(machine: Machine) -> dict[str, Any]:
    onnxruntime = import_onnxruntime()
    offered = [name for name in onnxruntime.get_available_providers() if not name.startswith(("CPU", "Azure"))]
    if offered:
        preload_cuda(onnxruntime)  # as the back end does
    loaded = [name for name in offered if _provider_loads(onnxruntime, name)]
    note = ", ".join(loaded) or "CPU only"
    if offered and not loaded:
        note = f"{', '.join(offered)} did not load; its CUDA and cuDNN majors must be those of torch"
    elif not offered and machine.driver_gpus:
        note = f"a CPU-only build; run: {GPU_ONNXRUNTIME}"
    return _entry(onnxruntime.__version__, bool(loaded), note)


def _provider_loads(onnxruntime: Any, provider: str) -> bool:
    """A provider that is compiled in may still fail to load. Only loading a model shows whether it does."""
    try:
        session = onnxruntime.InferenceSession(PROBE_MODEL, providers=[provider], enable_fallback=False)
    except Exception:  # its errors have no common base
        return False
    return provider in session.get_providers()


def _openvino(machine: Machine) -> dict[str, Any]:
    openvino = import_openvino()
    intel = list(intel_gpus(openvino_core()).values())
    return _entry(openvino.__version__, bool(intel), ", ".join(intel) or "CPU only; it drives only Intel GPUs")
