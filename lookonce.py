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
    elif command in ("-h", "--help", "--version"):
        print(f"lookonce {__version__}" if command == "--version" else __doc__)
        return 0
    else:
        fault = f"unknown command '{command}'" if command else "no command given"
        print(f"Error: {fault}. Use: lookonce train|val|detect|export|check|doctor [flags]", file=sys.stderr)
        return 2
    return run(flags)


if __name__ == "__main__":
    sys.exit(main())
