"""Time to accuracy on the CPU: Lookonce against Ultralytics YOLO11n from scratch, all scored by pycocotools.

  python -m benchmarks.race --data path/to/bccd
  python -m benchmarks.race --data path/to/aquarium --starts scratch yolox_nano --times 90s --peer-epochs 0

Run it on an idle machine, under Linux or macOS. The peer's run is kept, and reused on the same machine. Ours are
added to those in --out, and its plot has a panel for each data set there.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from itertools import cycle, product
from operator import itemgetter
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.peer import peer_points
from benchmarks.scoring import training_splits
from benchmarks.whole_run import whole_run
from utils.datasets.labels.records import Dataset
from utils.datasets.load import load_dataset
from utils.devices.cpu import usable_cores

SCRATCH = "scratch"
COLORS = ("#d9480f", "#1971c2", "#2f9e44", "#9c36b5")


def our_point(dataset: Dataset, start: str, budget: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    flags = ["--time", budget, "--seed", str(seed), "--precision", options.precision]
    flags += ["--weights", "" if start == SCRATCH else start]
    kept = options.out / f"{Path(options.data).stem}-{Path(start).stem}-{budget}-{seed}.safetensors"
    return {"start": Path(start).stem, "budget": budget, "seed": seed} | whole_run(
        dataset, options.imgsz, flags, kept, options.predict
    )


def medians(runs: Sequence[dict[str, Any]]) -> dict[str, list[dict[str, float]]]:
    """For each start, one point per budget: the median of each figure over the seeds."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for run in sorted(runs, key=lambda run: (run["start"] != SCRATCH, run["start"], run["seconds"])):
        groups.setdefault((run["start"], run["budget"]), []).append(run)
    curves: dict[str, list[dict[str, float]]] = {}
    for (start, _), group in groups.items():
        figures = ("seconds", "map50_95", "map50", "peak_mb")
        curves.setdefault(start, []).append({key: statistics.median(run[key] for run in group) for key in figures})
    return curves


def plot(races: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(3 + 4 * len(races), 4.2), layout="constrained")
    for position, (title, race) in enumerate(races.items(), 1):
        axes = figure.add_subplot(1, len(races), position, title=title, xscale="log")
        curves = [
            (f"Lookonce from {start}", points, color)
            for (start, points), color in zip(medians(race["ours"]).items(), cycle(COLORS))
        ]
        if peer := race["peer"]["points"]:
            curves.append(("YOLO11n from scratch", peer, "#495057"))
            axes.axhline(peer[-1]["map50_95"], color="#495057", linestyle=":", linewidth=1)
        for label, points, color in curves:
            seconds, scores = ([point[key] for point in points] for key in ("seconds", "map50_95"))
            axes.plot(seconds, scores, "o-", c=color, label=label)
        axes.set(xlabel="wall seconds, start-up included (log scale)", ylabel="mAP50-95 (pycocotools)", ylim=(0, None))
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
        axes.grid(alpha=0.3, which="both")
        axes.legend(fontsize=9)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--predict", default="boxes", help="the peer is then YOLO11n-seg, -obb or -pose")
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--times", nargs="+", default=["15s", "30s", "60s", "150s"], help="the budgets of our runs")
    parser.add_argument("--starts", nargs="+", default=[SCRATCH], help="scratch, or values of --weights")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peer-epochs", type=int, default=50, help="0 leaves the peer out")
    parser.add_argument("--precision", default="auto", help="of our runs")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/race"), help="folder for race.json, race.png and weights"
    )
    options = parser.parse_args()

    dataset = load_dataset(options.data, predict=options.predict)
    train, val = training_splits(dataset)
    peer = (
        peer_points(dataset, train, val, options.imgsz, options.peer_epochs, options.predict)
        if options.peer_epochs
        else {"points": []}
    )
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / "race.json"
    races = json.loads(file.read_text()) if file.exists() else {}
    title = f"{Path(options.data).stem}: {options.imgsz} px, {usable_cores()} CPU cores"
    race = races.setdefault(title, {"ours": [], "peer": peer})
    race["peer"] = peer if peer["points"] else race["peer"]
    for start, budget, seed in product(options.starts, options.times, options.seeds):
        point = our_point(dataset, start, budget, seed, options)
        same = itemgetter("start", "budget", "seed")
        race["ours"] = [*(run for run in race["ours"] if same(run) != same(point)), point]
        file.write_text(json.dumps(races, indent=1))
    plot(races, options.out / "race.png")

    last = [{**point, "peak_mb": race["peer"]["peak_mb"]} for point in race["peer"]["points"][-1:]]
    print("              seconds  mAP50-95  mAP50  peak MB  peer's time / this")
    for start, points in ({"YOLO11n": last} | medians(race["ours"])).items():
        for point in points:
            ratio = f"{last[0]['seconds'] / point['seconds']:8.1f}" if last else ""
            figures = "{seconds:9.0f}{map50_95:10.3f}{map50:7.3f}{peak_mb:9.0f}".format(**point)
            print(f"{start:12}{figures}{ratio}")


if __name__ == "__main__":
    main()
