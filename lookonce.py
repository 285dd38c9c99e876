"""Lookonce trains, validates and runs object detectors.

  lookonce train|val|detect|serve|export|check|doctor|label [flags]

Add --help after a command to see its flags.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from utils.inference.api.detector import Detector

__version__ = "0.2.0"
_COMMANDS = ("train", "val", "detect", "serve", "export", "check", "doctor", "label")


def load(path: str | PathLike[str], **settings: Any) -> Detector:
    """A detector for a checkpoint, an export or a published name. `settings` are those of detect.py's model and NMS."""
    from utils.inference.api.detector import Detector

    return Detector(path, settings)


def main(argv: Sequence[str] | None = None) -> int:
    """The `lookonce` command. Returns its exit code."""
    words = sys.argv[1:] if argv is None else argv
    command = words[0] if words else ""
    if command not in _COMMANDS:
        from utils.settings.cli import exit_code_of

        return exit_code_of(lambda: _without_command(command))
    return _import_command(command).main(list(words[1:]))


def __getattr__(name: str) -> ModuleType:
    """`from lookonce import train` and `lookonce.train` import that command only when it is asked for."""
    if name not in _COMMANDS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _import_command(name)


def _import_command(name: str) -> ModuleType:
    """Installed, this file is a package that holds the commands. In a checkout, they lie beside it."""
    return import_module(f"{__package__}.{name}" if __package__ else name)


def _without_command(word: str) -> None:
    from utils.errors import InputError
    from utils.settings.cli import print_result

    if word not in ("-h", "--help", "--version"):
        fault = f"unknown command '{word}'" if word else "no command given"
        raise InputError(f"{fault}. Use: lookonce {'|'.join(_COMMANDS)} [flags]")
    print_result(f"lookonce {__version__}" if word == "--version" else __doc__)


if __name__ == "__main__":
    sys.exit(main())
