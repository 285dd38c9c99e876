"""Libraries that only some features need. Nothing installs itself."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from utils.core.shell import shell_quote
from utils.errors import InputError

PYTHON = shell_quote(sys.executable)


def require(purpose: str, *packages: str) -> None:
    """Each package must be importable under the name that pip knows it by."""
    if missing := [name for name in packages if not find_spec(name)]:
        raise InputError(f"{purpose} needs {' and '.join(missing)}. Run: {PYTHON} -m pip install {' '.join(missing)}")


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
