"""Libraries that only some features need. Nothing installs itself."""

import shlex
import sys
from importlib.util import find_spec

from utils.errors import InputError


def require(purpose: str, *packages: str) -> None:
    """Each package must be importable under the name that pip knows it by."""
    if missing := [name for name in packages if not find_spec(name)]:
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        raise InputError(f"{purpose} needs {' and '.join(missing)}. Run: {command}")
