"""Run the CUDA tests, then time our step and our whole run against a plain eager loop and, if installed, the peer.

python -m benchmarks.gpu

It needs only the checkout: the data is generated. `--device cpu --imgsz 128` tries the benchmark without a GPU.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peer import PYTHON, WORKER
from utils.core.files import ROOT
from utils.datasets.shapes import write_shapes
from utils.settings.declaring import flag_name

CUDA_TESTS = ("tests/devices/test_cuda.py", "tests/inference/test_backends.py")
WARM_EPOCHS = 2
# Full size and mosaic throughout, and no second look, so that every step does the plain loop's work.
SAME_WORK: dict[str, Any] = {"start_size": 1, "close_mosaic_share": 0, "val_period": 1000, "refine": False}

Flags = dict[str, Any]


class Trained(NamedTuple):
    epoch_ends: list[float]  # on the monotonic clock, which processes share
    map50: float


def plain_loop(flags: Flags) -> Trained:
    command = [sys.executable, "-m", "benchmarks.plain_loop", json.dumps(flags)]
    return Trained(**json.loads(subprocess.check_output(command, cwd=ROOT)))


def ours(flags: Flags, **more: Any) -> Trained:
    typed = [f"{flag_name(key)}={value}" for key, value in (flags | more).items()]
    began = time.monotonic()
    result = json.loads(subprocess.check_output([sys.executable, ROOT / "train.py", *typed, "--noplots", "--json"]))
    rows = csv.DictReader(Path(result["save_dir"], "results.csv").read_text().splitlines())
    return Trained([began + float(row["time"]) for row in rows], result["map50"])


def peer(flags: Flags, python: str) -> Trained:
    folder = Path(flags["data"]).parent
    arguments = [str(flags[key]) for key in ("imgsz", "epochs", "device", "batch_size")]
    subprocess.run([python, WORKER, "pace", folder, *arguments], check=True, cwd=folder, stdout=sys.stderr)
    return Trained(**json.loads((folder / "pace.json").read_text()))


@contextmanager
def busy_samples(uuid: str | None) -> Iterator[list[tuple[float, int]]]:
    """Fills with pairs of the clock and the percentage of the last moment in which that GPU ran a kernel."""
    samples: list[tuple[float, int]] = []
    if uuid is None:
        yield samples
        return
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200", f"--id=GPU-{uuid}"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as process:

        def read() -> None:
            # A partitioned card answers [N/A].
            samples.extend((time.monotonic(), int(line)) for line in process.stdout or () if line.strip().isdigit())

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield samples
        finally:
            process.terminate()
            reader.join()


def measure(train: Callable[[], Trained], images: int, uuid: str | None) -> dict[str, Any]:
    """The steps leave out the first epochs and the validated last one. The whole run is timed from outside."""
    with busy_samples(uuid) as samples:
        began = time.monotonic()
        ends, map50 = train()
        seconds = time.monotonic() - began
    timed = ends[WARM_EPOCHS - 1 : -1]
    busy = [percent for moment, percent in samples if timed[0] <= moment <= timed[-1]]
    return {
        "step_images_per_s": images * (len(timed) - 1) / (timed[-1] - timed[0]),
        "run_images_per_s": images * len(ends) / seconds,
        "gpu_busy_percent": statistics.mean(busy) if busy else None,
        "map50": map50,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="0")
    parser.add_argument("--cfg", default="n")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--images", type=int, default=1280)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--skip-tests", action="store_true")
    installed = sys.executable if find_spec("ultralytics") else str(PYTHON) if PYTHON.exists() else ""
    parser.add_argument("--peer-python", default=installed, help="a Python that has ultralytics; empty leaves it out")
    options = parser.parse_args()
    if options.epochs < WARM_EPOCHS + 2 or options.images % options.batch_size:
        parser.error(f"--epochs must be {WARM_EPOCHS + 2} or more, and --images a multiple of --batch-size.")

    import torch

    from utils.torch_utils import select_device

    device = select_device(options.device)
    uuid = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    tests = None
    if uuid and not options.skip_tests:
        command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", *CUDA_TESTS]
        tests = subprocess.call(command, cwd=ROOT, stdout=sys.stderr)

    trainers: dict[str, Callable[[Flags], Trained]] = {
        "plain loop": plain_loop,
        "same work, augment on host": partial(ours, **SAME_WORK, augment_on="host"),
        "same work, augment on device": partial(ours, **SAME_WORK, augment_on="device"),
        "default settings": ours,
    }
    if uuid:
        trainers["same work, CUDA graphs"] = partial(ours, **SAME_WORK, augment_on="device", cuda_graphs=True)
    if options.peer_python:
        trainers["peer"] = partial(peer, python=options.peer_python)
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = write_shapes(Path(scratch), {"train": options.images, "val": 64}, (options.imgsz,) * 2)[-1]
        flags = {key: getattr(options, key) for key in ("device", "cfg", "imgsz", "batch_size", "epochs")}
        flags |= {"data": str(data), "project": scratch}
        for name, train in trainers.items():
            row = figures[name] = measure(partial(train, flags), options.images, uuid)
            for part in ("step", "run"):
                row[f"{part}_ratio"] = row[f"{part}_images_per_s"] / figures["plain loop"][f"{part}_images_per_s"]
    rounded = {name: {key: value and round(value, 2) for key, value in row.items()} for name, row in figures.items()}
    print(json.dumps({"tests_passed": None if tests is None else tests == 0, **rounded}, indent=2))
    return tests or 0


if __name__ == "__main__":
    sys.exit(main())
