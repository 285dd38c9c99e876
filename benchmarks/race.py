"""Time to accuracy on the CPU: Lookonce against Ultralytics YOLO11n, both from scratch, both scored by pycocotools.

  python -m benchmarks.race --data path/to/bccd

Run it on an idle machine, under Linux or macOS. The peer's run is kept, and reused on the same machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.peer import peer_points
from benchmarks.scoring import coco_stats
from utils.datasets.load import load_dataset
from utils.datasets.records import Dataset, Record
from utils.datasets.splits import training_splits
from utils.devices.cpu import usable_cores
from utils.files import ROOT


def our_point(
    dataset: Dataset, val: Sequence[Record], budget: str, seed: int, flags: Sequence[str], imgsz: int
) -> dict[str, Any]:
    """One whole run, timed from outside: from before Python starts until it has exited."""
    with tempfile.TemporaryDirectory() as scratch:
        common = [
            "--data",
            str(dataset.source),
            "--imgsz",
            str(imgsz),
            "--device",
            "cpu",
            "--project",
            scratch,
            "--json",
        ]
        began = time.monotonic()
        command = [sys.executable, str(ROOT / "train.py"), *common, "--time", budget, "--seed", str(seed), *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        if status:
            sys.exit("Training failed, as it says above.")
        trained = json.loads(output)
        command = [sys.executable, str(ROOT / "val.py"), *common, "--weights", trained["weights"], "--save-json"]
        results = json.loads(Path(json.loads(subprocess.check_output(command))["predictions"]).read_text())

    image_numbers = {record.image_id: number for number, record in enumerate(val, 1)}
    for result in results:
        result.update(
            image_id=image_numbers[result["image_id"]], category_id=dataset.result_ids.index(result["category_id"]) + 1
        )
    map50_95, map50, *_ = coco_stats(val, len(dataset.names), results)
    return {
        "budget": budget,
        "seed": seed,
        "seconds": seconds,
        "map50_95": map50_95,
        "map50": map50,
        "peak_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "validation_share": trained["validation_time"] / seconds,
    }


def medians(runs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """One point per budget: the median of each figure over the seeds."""
    return [
        {
            key: statistics.median(run[key] for run in runs if run["budget"] == budget)
            for key in runs[0]
            if key not in ("budget", "seed")
        }
        for budget in dict.fromkeys(run["budget"] for run in runs)
    ]


def plot(ours: Sequence[dict[str, Any]], peer: Sequence[dict[str, Any]], title: str, file: Path) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="wall seconds, start-up included (log scale)", xscale="log")
    curves = (
        ("Lookonce n: each point is a whole run", ours, "#d9480f"),
        ("YOLO11n: epochs of one run", peer, "#495057"),
    )
    for label, points, color in curves:
        if points:
            axes.plot(
                [each["seconds"] for each in points], [each["map50_95"] for each in points], "o-", c=color, label=label
            )
    if peer:
        axes.axhline(peer[-1]["map50_95"], color="#495057", linestyle=":", linewidth=1)
    axes.set(ylabel="mAP50-95 (pycocotools)", ylim=(0, None))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    axes.grid(alpha=0.3, which="both")
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--times", nargs="+", default=["15s", "30s", "60s", "150s"], help="the budgets of our runs")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peer-epochs", type=int, default=50, help="0 leaves the peer out")
    parser.add_argument("--precision", default="auto", help="of our runs")
    parser.add_argument("--out", type=Path, default=Path("runs/race"), help="folder for race.json and race.png")
    options = parser.parse_args()

    dataset = load_dataset(options.data)
    train, val = training_splits(dataset)
    peer = (
        peer_points(dataset, train, val, options.imgsz, options.peer_epochs) if options.peer_epochs else {"points": []}
    )
    flags = ["--precision", options.precision]
    runs = [
        our_point(dataset, val, budget, seed, flags, options.imgsz)
        for budget in options.times
        for seed in options.seeds
    ]
    ours = medians(runs)

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "race.json").write_text(json.dumps({"ours": runs, "peer": peer}, indent=1))
    title = f"{dataset.source.stem}, both from scratch: {options.imgsz} px, {usable_cores()} CPU cores"
    plot(ours, peer["points"], title, options.out / "race.png")
    last = [{**point, "peak_mb": peer["peak_mb"]} for point in peer["points"][-1:]]
    print("           seconds  mAP50-95  mAP50  peak MB  peer's time / this")
    for name, point in [("YOLO11n", each) for each in last] + [("Lookonce", each) for each in ours]:
        ratio = f"{last[0]['seconds'] / point['seconds']:8.1f}" if last else ""
        print(
            f"{name:9}{point['seconds']:9.0f}{point['map50_95']:10.3f}{point['map50']:7.3f}{point['peak_mb']:9.0f}{ratio}"
        )


if __name__ == "__main__":
    main()
