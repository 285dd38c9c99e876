"""Set a fresh clone up, then train the demo or run the tests. Needs nothing but Python 3.10 or newer.

  python tools/bootstrap.py demo [flags for train.py]
  python tools/bootstrap.py test [flags for pytest]
  python tools/bootstrap.py lint
  python tools/bootstrap.py install

Packages go into the active virtual environment or, with none active, into .venv.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A process takes whole files, so that their tests share fixtures, and in the order that tests/conftest.py gives them.
IN_PARALLEL = ["-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", "--no-loadscope-reorder"]


def main() -> int:
    task, *flags = sys.argv[1:] or [""]
    tasks: dict[str, list[list[str]]] = {
        "demo": [["train.py", *flags]],
        "test": [["-m", "pytest", *IN_PARALLEL, *flags]],
        "lint": [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]],
        "install": [],
    }
    if task not in tasks:
        print(__doc__, file=sys.stderr)
        return 2
    if task == "test":
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the test processes share the cores
    python = Path(sys.executable)
    if sys.prefix == sys.base_prefix:
        python = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if not python.exists():
            venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    requirements = "requirements.txt" if task == "demo" else "requirements-dev.txt"
    print(f"Installing {requirements} for {python}. The first time, torch takes a few minutes.", flush=True)
    for command in [["-m", "pip", "install", "--quiet", "-r", requirements], *tasks[task]]:
        if code := subprocess.call([str(python), *command], cwd=ROOT):
            return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
