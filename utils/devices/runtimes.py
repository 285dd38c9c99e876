"""Which inference runtimes can really use a GPU here. Several list a GPU that they then pass over in silence."""

from importlib.util import find_spec
from typing import Any

from utils.devices.machine import Machine

# A whole ONNX file (IR 8, opset 13) of one node, y = Relu(x), on a float vector of length 1.
PROBE_MODEL = bytes.fromhex(
    "08083a330a0c0a0178120179220452656c751201675a0f0a0178120a0a0808"
    "0112040a020801620f0a0179120a0a08080112040a0208014202100d"
)


def probe_runtimes(machine: Machine) -> dict[str, dict[str, Any]]:
    """By runtime: its `version` (None if it is not installed), `gpu` (true or false) and a `note`."""
    working = [gpu.name for gpu in machine.gpus if not gpu.kernel_error] + ["Apple GPU"] * machine.mps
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


def _opencv(machine: Machine) -> dict[str, Any]:
    import cv2

    # The answer is an array of targets in which 0 is one, so its length counts, not its truth.
    if len(cv2.dnn.getAvailableTargets(cv2.dnn.DNN_BACKEND_CUDA)) and cv2.cuda.getCudaEnabledDeviceCount() > 0:
        return _entry(cv2.__version__, True, "CUDA")
    cards = sorted({f"{gpu.capability[0]}.{gpu.capability[1]}" for gpu in machine.driver_gpus if gpu.capability})
    flags = f"-D WITH_CUDA=ON -D WITH_CUDNN=ON -D OPENCV_DNN_CUDA=ON -D CUDA_ARCH_BIN={','.join(cards)}"
    return _entry(
        cv2.__version__, False, "this build has no CUDA" + (f"; build with opencv_contrib and {flags}" if cards else "")
    )


def _onnxruntime(machine: Machine) -> dict[str, Any]:
    import onnxruntime

    offered = [name for name in onnxruntime.get_available_providers() if not name.startswith(("CPU", "Azure"))]
    # A provider that is compiled in may still fail to load. Only loading a model shows which did.
    loaded = [
        name for name in offered if name in onnxruntime.InferenceSession(PROBE_MODEL, providers=[name]).get_providers()
    ]
    note = ", ".join(loaded) or "CPU only"
    if offered and not loaded:
        note = f"{', '.join(offered)} did not load; its CUDA and cuDNN majors must be those of torch"
    elif not offered and machine.driver_gpus:
        pip = f"{machine.python} -m pip"
        note = f"a CPU-only build; run: {pip} uninstall -y onnxruntime && {pip} install onnxruntime-gpu"
    return _entry(onnxruntime.__version__, bool(loaded), note)


def _openvino(machine: Machine) -> dict[str, Any]:
    import openvino

    core = openvino.Core()
    names = [core.get_property(each, "FULL_DEVICE_NAME") for each in core.available_devices if each.startswith("GPU")]
    intel = [name for name in names if "Intel" in name]  # it also lists other makers' cards, which it does not support
    return _entry(openvino.__version__, bool(intel), ", ".join(intel) or "CPU only; it drives only Intel GPUs")
