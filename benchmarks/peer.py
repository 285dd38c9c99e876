"""The peer's side of the race: Ultralytics YOLO11n from scratch, as a black box in an environment of its own."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.scoring import coco_stats
from utils.core.boxes import clip_boxes, yolo_rows
from utils.core.files import cache_folder
from utils.core.logs import log
from utils.devices.cpu import usable_cores
from utils.labels.records import Dataset, Record

VERSION = "8.4.190"
HOME = cache_folder() / "benchmarks"
ENVIRONMENT = HOME / "peer-env"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
WORKER = Path(__file__).with_name("peer_worker.py")


def peer_folder(dataset: Dataset, imgsz: int, epochs: int) -> Path:
    """Named for all that its times depend on, so that a run is reused only on the machine that made it."""
    return HOME / f"yolo11n-{VERSION}-{dataset.fingerprint()}-{imgsz}px-{epochs}e-{platform.node()}-{usable_cores()}c"


def peer_points(
    dataset: Dataset, train: Sequence[Record], val: Sequence[Record], imgsz: int, epochs: int
) -> dict[str, Any]:
    folder = peer_folder(dataset, imgsz, epochs)
    for task, result in (("train", "seconds.json"), ("predict", f"detections/{epochs}.json")):
        if (folder / result).exists():
            log(f"Reusing {folder / result}")
            continue
        if task == "train":
            write_yolo_copy(folder, dataset.names, {"train": train, "val": val})
        subprocess.run(
            [peer_python(), WORKER, task, folder, str(imgsz), str(epochs)], check=True, cwd=folder, stdout=sys.stderr
        )

    run = json.loads((folder / "seconds.json").read_text())
    points = []
    for file in sorted((folder / "detections").glob("*.json"), key=lambda file: int(file.stem)):
        map50_95, map50, *_ = coco_stats(val, len(dataset.names), json.loads(file.read_text()))
        epoch = int(file.stem)
        points.append({"epoch": epoch, "seconds": run["seconds"][epoch - 1], "map50_95": map50_95, "map50": map50})
    return {"points": points, "peak_mb": run["peak_mb"]}


def write_yolo_copy(folder: Path, names: Sequence[str], splits: dict[str, Sequence[Record]]) -> None:
    """The peer reads only YOLO, and writes beside its data, so it gets a copy. Images are named 1, 2, 3..."""
    for split, records in splits.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number, record in enumerate(records, 1):
            shutil.copyfile(record.path, folder / "images" / split / f"{number}{record.path.suffix}")
            boxes = clip_boxes(record.labels.boxes_xyxy, record.size)[~record.labels.crowd]
            text = yolo_rows(record.labels.classes[~record.labels.crowd], boxes, record.size, style=".6f")
            (folder / "labels" / split / f"{number}.txt").write_text(text)
    (folder / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": list(names)}))


def peer_python(*extras: str) -> Path:
    log(f"The peer, ultralytics {VERSION} (AGPL-3.0), is installed from PyPI into {ENVIRONMENT}")
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", f"ultralytics=={VERSION}", *extras], check=True)
    return PYTHON
