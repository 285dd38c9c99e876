"""What fixing labels, partly labelled sets and --keep-classes are worth. Any other flag goes to every train.py run.

  python -m benchmarks.label_loop fixes --data path/to/aquarium --seeds 0 1
  python -m benchmarks.label_loop partial --data path/to/aquarium --classes fish shark
  python -m benchmarks.label_loop keep --data path/to/aquarium --old-data path/to/coco

Scores are val.py's mAP50-95, on val labels that are never changed. Runs in --out are reused.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peer import write_yolo_copy
from utils.core.csv_files import csv_bytes
from utils.core.files import ROOT
from utils.core.geometry.boxes import Floats, clip_boxes, overlaps
from utils.datasets.edits.fixes_file import CORNERS, NEW_CORNERS
from utils.datasets.labels.records import Record
from utils.datasets.load import load_dataset
from utils.datasets.splits import training_splits

FAULTY_SHARE, TOP_SUSPECTS = 0.3, 1000
LOOSENESS = 0.15, 0.4  # each edge of a loose label moves out by this share of the side
FAULTS = ("unlabelled", "class", "loose")  # as suspects.csv calls them
RECIPE = ["--weights", "yolox_nano", "--imgsz", "416", "--epochs", "5", "--device", "cpu"]

Planted = list[tuple[str, int, Floats]]  # of one image: each fault, and the true class and box


@dataclass
class Lab:
    folder: Path
    flags: Sequence[str]

    def trained(self, name: str, *flags: object) -> dict[str, Any]:
        """What train.py --json prints."""
        file = self.folder / f"{name}.json"
        if not file.exists():
            own = ["--project", self.folder, "--name", name, *flags]
            file.write_text(json.dumps(_run("train", *RECIPE, *self.flags, *own)))
        return json.loads(file.read_text())


def _run(command: str, *flags: object) -> dict[str, Any]:
    return json.loads(subprocess.check_output([sys.executable, ROOT / f"{command}.py", "--json", *map(str, flags)]))


def with_faults(record: Record, class_count: int, rng: np.random.Generator) -> tuple[Record, Planted]:
    labels = record.labels
    boxes, classes, is_kept = labels.boxes_xyxy.copy(), labels.classes.copy(), np.ones(len(labels), np.bool_)
    planted = []
    for row in np.flatnonzero(rng.random(len(labels)) < FAULTY_SHARE).tolist():
        fault = FAULTS[rng.integers(len(FAULTS))]
        planted.append((fault, int(classes[row]), boxes[row].copy()))
        if fault == "unlabelled":
            is_kept[row] = False
        elif fault == "class":
            classes[row] = (classes[row] + rng.integers(1, class_count)) % class_count
        else:
            boxes[row] += np.tile(boxes[row, 2:] - boxes[row, :2], 2) * rng.uniform(*LOOSENESS, 4) * (-1, -1, 1, 1)
    faulty = labels.with_columns(boxes_xyxy=clip_boxes(boxes, record.size), classes=classes)[is_kept]
    return replace(record, labels=faulty), planted


def accepted(suspects: Path, planted: Sequence[Planted], names: Sequence[str]) -> list[list[object]]:
    """Rows of fixes.csv, as one key in the page gives them, for the top suspects that show a planted fault rightly."""
    rows: list[list[object]] = []
    for suspect in list(csv.DictReader(suspects.read_text("utf-8").splitlines()))[:TOP_SUSPECTS]:
        image = Path(suspect["image"])
        if image.parent.name != "train" or not suspect["predicted"]:
            continue
        box = [float(suspect[key]) for key in CORNERS]
        is_planted = any(
            (fault, names[class_id]) == (suspect["kind"], suspect["predicted"])
            and overlaps(np.array([box]), true_box[None])[0, 0] >= 0.5
            for fault, class_id, true_box in planted[int(image.stem) - 1]
        )
        if is_planted:
            action = "add" if suspect["kind"] == "unlabelled" else "change"
            old: list[object] = [""] * 5
            if action == "change":
                old = [suspect["labelled"], *(float(suspect[f"label_{key}"]) for key in CORNERS)]
            rows.append([image, action, *old, suspect["predicted"], *([""] * 4 if suspect["kind"] == "class" else box)])
    return rows


def fixes(lab: Lab, options: argparse.Namespace) -> None:
    dataset = load_dataset(options.data)
    train, val = training_splits(dataset)
    scores = []
    for seed in options.seeds:
        rng = np.random.default_rng(seed)
        records, planted = zip(*(with_faults(record, len(dataset.names), rng) for record in train), strict=True)
        data = lab.folder / f"faulty-data-{seed}"
        write_yolo_copy(data, dataset.names, {"train": records, "val": val})
        faulty = lab.trained(f"faulty-{seed}", "--data", data, "--seed", seed)
        rows = accepted(Path(faulty["save_dir"], "suspects.csv"), planted, dataset.names)
        file = lab.folder / f"fixes-{seed}.csv"
        file.write_bytes(csv_bytes([("image", "action", "class", *CORNERS, "new_class", *NEW_CORNERS), *rows]))
        print(f"seed {seed}: {len(rows)} of {sum(map(len, planted))} planted faults are accepted.", flush=True)
        fixed = lab.trained(f"fixed-{seed}", "--data", data, "--seed", seed, "--fixes", file, "--noplots")
        clean = lab.trained(f"clean-{seed}", "--data", options.data, "--seed", seed, "--noplots")
        scores.append([run["map50_95"] for run in (clean, faulty, fixed)])
        print("seed {}: clean {:.3f}, faulty {:.3f}, fixed {:.3f}".format(seed, *scores[-1]), flush=True)
    clean_mean, faulty_mean, fixed_mean = map(statistics.mean, zip(*scores, strict=True))
    print(f"One round wins back {(fixed_mean - faulty_mean) / (clean_mean - faulty_mean):.0%} of the loss.")


def partial(lab: Lab, options: argparse.Namespace) -> None:
    dataset = load_dataset(options.data)
    train, val = training_splits(dataset)
    others = [name for name in dataset.names if name not in options.classes]
    folders = []
    for name, records, dropped in (("first", train[::2], others), ("second", train[1::2], options.classes)):
        folders.append(lab.folder / f"{name}-half")
        write_yolo_copy(folders[-1], dataset.names, {"train": records})
        description = {"train": "images/train", "names": dataset.names, "rename": dict.fromkeys(dropped)}
        (folders[-1] / "data.yaml").write_text(json.dumps(description))
    folders.append(lab.folder / "val")
    write_yolo_copy(folders[-1], dataset.names, {"val": val})
    (folders[-1] / "data.yaml").write_text(json.dumps({"val": "images/val", "names": dataset.names}))

    runs = {
        "Full labels": lab.trained("clean-0", "--data", options.data, "--noplots"),
        "Two halves": lab.trained("partial", "--data", *folders, "--noplots"),
        "With --complete-labels": lab.trained("as-complete", "--data", *folders, "--complete-labels", "--noplots"),
    }
    print("; ".join(f"{title}: {run['map50_95']:.3f}" for title, run in runs.items()))


def keep(lab: Lab, options: argparse.Namespace) -> None:
    plain = lab.trained("clean-0", "--data", options.data, "--noplots")
    kept = lab.trained("kept", "--data", options.data, "--keep-classes", "--noplots")
    old_data = ["--data", options.old_data, "--imgsz", "416", "--device", "cpu", "--noplots"]
    before = _run("val", "--weights", "yolox_nano", *old_data)["map50_95"]
    after = _run("val", "--weights", kept["weights"], *old_data)["map50_95"]
    with_old, alone = kept["map50_95"], plain["map50_95"]
    print(f"Old classes: {after:.3f}, from {before:.3f}: {after / before:.0%}.")
    print(f"New classes: {with_old:.3f}, plain {alone:.3f}: {with_old / alone:.0%}.")
    print(f"It took {kept['time']:.0f} s, and the plain fine-tune {plain['time']:.0f} s.")


def main() -> None:
    experiments = {"fixes": fixes, "partial": partial, "keep": keep}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1], help="for fixes")
    parser.add_argument("--classes", nargs="+", default=[], help="for partial: those that the first half labels")
    parser.add_argument("--old-data", help="for keep: labelled images of YOLOX's classes")
    parser.add_argument("--out", type=Path, default=Path("runs/label-loop"))
    options, train_flags = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    experiments[options.experiment](Lab(options.out.absolute(), train_flags), options)


if __name__ == "__main__":
    main()
