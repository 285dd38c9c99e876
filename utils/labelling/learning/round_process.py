"""train.py at a low priority. It ends when its input is closed, as happens however its parent ends."""

import os
import sys
import threading
from pkgutil import resolve_name

NICENESS = 10


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(NICENESS)
        os.setpgid(0, 0)  # Ctrl-C is for the parent
    # By way of __package__, since the wheel puts our modules under another name.
    sys.exit(resolve_name(f"{__package__.removesuffix('utils.labelling.learning')}train:main")())
