"""From a file and settings to a predictor that is ready to run."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from utils.core.logs import log
from utils.devices.description import DeviceInfo
from utils.errors import InputError
from utils.inference.backends.base import Backend
from utils.inference.backends.ensemble import Ensemble
from utils.inference.predictor import Predictor
from utils.settings.runtime import describe_device
from utils.settings.schema import RuntimeSettings
from utils.storage.run_folders import choose_weights

# By a file's suffix, the usual one first. Any other file is a checkpoint, for torch.
BACKENDS = {".onnx": ("onnxruntime", "opencv", "openvino"), ".xml": ("openvino",), ".mindir": ("mindspore",)}
FORMATS = {"onnxruntime": "onnx", "opencv": "onnx", "openvino": "openvino", "mindspore": "mindir"}


def load_predictor(weights: Sequence[str], settings: RuntimeSettings, takes_textures: bool = False) -> Predictor:
    """Several `weights` are an ensemble. With none, the newest run's are taken."""
    device = describe_device(settings)
    if device.enable_gl_texture and not takes_textures:
        raise InputError("a texture lives inside the program that made it. Use enable_gl_texture in lookonce.load.")
    if settings.dnn and settings.backend not in ("auto", "opencv"):
        raise InputError(
            f"--dnn means --backend opencv, which contradicts --backend {settings.backend}. Give only one."
        )
    paths = [choose_weights(text) for text in weights or [""]]
    name = "opencv" if settings.dnn else settings.backend
    members = [open_backend(path, name, device, settings.mindspore_python) for path in paths]
    backend = members[0]
    if len(members) > 1:
        backend = Ensemble(members, paths)
        log(
            f"These {len(members)} weights run as one ensemble: their boxes are pooled before NMS. "
            "To score two of them against each other, use val.py --compare."
        )
    return Predictor(backend, backend.card, paths[0])


def open_backend(path: Path, name: str, device: DeviceInfo, mindspore_python: str | None) -> Backend:
    """Each runtime is imported only if it is the one chosen."""
    suffix = path.suffix.lower()
    able = BACKENDS.get(suffix, ("torch",))
    if suffix in (".engine", ".tflite", ".pb", ".mlmodel"):
        raise InputError(f"{path}: Lookonce does not run {suffix} files. Give the ONNX export that it was made from.")
    if name == "auto":
        wants_opencv = device.device_type == "opencl" or not find_spec("onnxruntime")
        name = "opencv" if "opencv" in able and wants_opencv and device.device_type != "tensorrt" else able[0]
    if name not in able:
        fix = f"export.py --include {FORMATS[name]} makes one" if name in FORMATS else "give the checkpoint"
        raise InputError(f"{path}: is not a file for {name}; {fix}. This one runs with --backend {' or '.join(able)}.")

    backend: Backend
    if name == "torch":
        from utils.inference.backends.torch_backend import TorchBackend, TorchScriptBackend

        return TorchScriptBackend(path, device) if suffix == ".torchscript" else TorchBackend.open(path, device)
    if name == "onnxruntime":
        from utils.inference.backends.onnx_runtime import OnnxRuntimeBackend

        backend = OnnxRuntimeBackend(path, device)
    elif name == "opencv":
        from utils.inference.backends.opencv import OpenCvBackend

        backend = OpenCvBackend(path, device)
    elif name == "openvino":
        from utils.inference.backends.open_vino import OpenVinoBackend

        backend = OpenVinoBackend(path, device)
    else:
        from utils.inference.backends.mindspore import MindSporeBackend

        backend = MindSporeBackend(path, device, mindspore_python)
    log(f"Back end: {backend.name} on {backend.device}")
    return backend
