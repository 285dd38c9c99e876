"""Does --time hold? Whole runs of train.py, timed from outside, on generated data.

python -m benchmarks.time_budget

Run it on an idle machine. It fails if a run is over 10% off and does not say what overran.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.specks import write_specks
from utils.core.files import ROOT
from utils.datasets.shapes import write_shapes
from utils.devices.cpu import usable_cores

TOLERANCE = 0.1


@contextmanager
def busy_cores(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def timed_run(flags: Sequence[object], seconds: int, project: Path) -> tuple[float, str]:
    """-> the wall time until the process has exited, and what the run said of an overrun."""
    common = ["--weights", "scenes_n", "--time", f"{seconds}s", "--device", "cpu", "--noplots", "--project", project]
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, str(ROOT / "train.py"), *map(str, [*flags, *common])], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.monotonic() - began, next((line for line in done.stderr.splitlines() if "overran" in line), "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=30, help="the --time of each run")
    seconds = parser.parse_args().seconds
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        plain = write_shapes(folder / "plain", {"train": 200, "val": 50}, (320, 240))[-1]
        large_val = write_shapes(folder / "large", {"train": 200, "val": 1000}, (320, 240))[-1]
        specks = write_specks(folder / "specks", {"train": 8, "val": 24}, side=1000, count=20)
        cases = {
            "plain": (["--data", plain, "--imgsz", 320], seconds, 0),
            "tiles": (["--data", specks, "--imgsz", 256, "--tile"], seconds, 0),
            "1,000 val images": (["--data", large_val, "--imgsz", 320], seconds, 0),
            "every core busy": (["--data", plain, "--imgsz", 320], seconds, usable_cores()),
            "tiles that cannot fit": (["--data", specks, "--imgsz", 64, "--tile"], 10, 0),
        }
        for name, (flags, budget, spinners) in cases.items():
            with busy_cores(spinners):
                taken, explanation = timed_run(flags, budget, folder / "runs")
            print(f"{name:24}{taken:6.1f} s of {budget} ({taken / budget - 1:+.0%})  {explanation}", flush=True)
            if abs(taken / budget - 1) > TOLERANCE and not explanation:
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
