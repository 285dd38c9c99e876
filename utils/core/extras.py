"""Libraries that only some features need. Nothing installs itself."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from utils.core.files import ROOT
from utils.core.shell import shell_quote
from utils.errors import InputError

PYTHON = shell_quote(sys.executable)
TORCH_PACKAGES = ("torch", "torchvision")
# Earlier releases of ncnn bring a second OpenCV, which overwrites ours.
REQUIREMENTS = {"ncnn": "ncnn>=1.0.20261020", "ai_edge_litert": "ai-edge-litert"}


def require(purpose: str, *packages: str) -> None:
    """Each package is named as it is imported."""
    if missing := [name for name in packages if not find_spec(name)]:
        raise not_installed(purpose, *missing)


def not_installed(purpose: str, *packages: str) -> InputError:
    """The runtime has all of our source, so the full install's requirements are all that it lacks."""
    wanted = [shell_quote(REQUIREMENTS.get(name, name)) for name in packages if name not in TORCH_PACKAGES]
    if len(wanted) < len(packages):
        wanted += ["-r", shell_quote(str(ROOT / "requirements.txt"))]
    return InputError(f"{purpose} needs {' and '.join(packages)}. Run: {PYTHON} -m pip install {' '.join(wanted)}")


def import_onnxruntime() -> Any:
    """With its telemetry off, unless the user has chosen. It reads the variable again for each model."""
    require("ONNX Runtime's back end", "onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def import_openvino() -> Any:
    """Without its model converter, which sends a telemetry event as it is imported."""
    require("OpenVINO's back end", "openvino")
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if sys.modules[converter] is None:
            del sys.modules[converter]
    return openvino


@cache
def openvino_core() -> Any:
    """One for the life of the process. Once the last is freed, a signal such as Ctrl-C's crashes the process."""
    return import_openvino().Core()
