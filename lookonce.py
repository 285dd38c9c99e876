"""Lookonce trains, validates and runs object detectors.

  lookonce train|val|detect|export|check|doctor [flags]

Add --help after a command to see its flags.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from utils.api.detector import Detector

__version__ = "0.2.0"


def load(path: str | PathLike[str], **settings: Any) -> Detector:
    """A detector for a checkpoint, an export or a published name. `settings` are those of detect.py's model and NMS."""
    from utils.api.detector import Detector

    return Detector(path, settings)


def main(argv: Sequence[str] | None = None) -> int:
    """The `lookonce` command. Returns its exit code."""
    command, *flags = (sys.argv[1:] if argv is None else argv) or [""]
    if command == "train":
        from train import main as run
    elif command == "val":
        from val import main as run
    elif command == "detect":
        from detect import main as run
    elif command == "export":
        from export import main as run
    elif command == "check":
        from check import main as run
    elif command == "doctor":
        from doctor import main as run
    else:
        return _without_command(command)
    return run(flags)


def _without_command(word: str) -> int:
    from utils.errors import InputError, LookonceError
    from utils.settings.console import closable_streams, print_error, print_result

    with closable_streams():
        try:
            if word not in ("-h", "--help", "--version"):
                fault = f"unknown command '{word}'" if word else "no command given"
                raise InputError(f"{fault}. Use: lookonce train|val|detect|export|check|doctor [flags]")
            print_result(f"lookonce {__version__}" if word == "--version" else __doc__)
        except LookonceError as error:
            print_error(f"Error: {error}")
            return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
