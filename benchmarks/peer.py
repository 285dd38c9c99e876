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

import numpy as np

from benchmarks.scoring import coco_stats
from utils.core.files import cache_folder
from utils.core.geometry.affine import hulls
from utils.core.geometry.boxes import clip_boxes, xyxy_to_xywh
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.task_spec import TaskSpec
from utils.core.logs import log
from utils.datasets.formats.shapes.yolo_shapes import shape_rows
from utils.datasets.labels.records import Dataset, Record
from utils.devices.cpu import usable_cores

VERSION = "8.4.190"
MODELS = {"boxes": "yolo11n", "masks": "yolo11n-seg", "oriented": "yolo11n-obb", "keypoints": "yolo11n-pose"}
HOME = cache_folder() / "benchmarks"
ENVIRONMENT = HOME / "peer-env"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
WORKER = Path(__file__).with_name("peer_worker.py")


def peer_folder(dataset: Dataset, imgsz: int, epochs: int) -> Path:
    """Named for all that its times depend on, so that a run is reused only on the machine that made it."""
    return HOME / f"yolo11n-{VERSION}-{dataset.digest}-{imgsz}px-{epochs}e-{platform.node()}-{usable_cores()}c"


def peer_points(
    dataset: Dataset, train: Sequence[Record], val: Sequence[Record], imgsz: int, epochs: int, predict: str = "boxes"
) -> dict[str, Any]:
    folder = peer_folder(dataset, imgsz, epochs)
    for task, result in (("train", "seconds.json"), ("predict", f"detections/{epochs}.json")):
        if (folder / result).exists():
            log(f"Reusing {folder / result}")
            continue
        if task == "train":
            write_yolo_copy(folder, dataset.names, {"train": train, "val": val}, dataset.keypoints)
        model = [MODELS[predict]] if task == "train" else []
        subprocess.run(
            [peer_python(), WORKER, task, folder, str(imgsz), str(epochs), *model],
            check=True,
            cwd=folder,
            stdout=sys.stderr,
        )

    run = json.loads((folder / "seconds.json").read_text())
    points = []
    for file in sorted((folder / "detections").glob("*.json"), key=lambda file: int(file.stem)):
        results = [_as_coco_result(result) for result in json.loads(file.read_text())]
        map50_95, map50, *_ = coco_stats(val, len(dataset.names), results, TaskSpec(predict, dataset.keypoints))
        epoch = int(file.stem)
        points.append({"epoch": epoch, "seconds": run["seconds"][epoch - 1], "map50_95": map50_95, "map50": map50})
    return {"points": points, "peak_mb": run["peak_mb"]}


def _as_coco_result(result: dict[str, Any]) -> dict[str, Any]:
    """The peer gives an oriented box's corners as `poly`, with no upright box."""
    if "poly" not in result:
        return result
    box = xyxy_to_xywh(hulls(np.reshape(result["poly"], (1, 4, 2))))[0]
    return result | {"segmentation": [result["poly"]], "bbox": box.tolist()}


def write_yolo_copy(
    folder: Path, names: Sequence[str], splits: dict[str, Sequence[Record]], keypoints: KeypointLayout | None = None
) -> None:
    """The peer reads only YOLO, and writes beside its data, so it gets a copy. Images are named 1, 2, 3..."""
    for split, records in splits.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number, record in enumerate(records, 1):
            shutil.copyfile(record.path, folder / "images" / split / f"{number}{record.path.suffix}")
            labels = record.labels[~record.labels.crowd]
            labels = labels.with_columns(boxes_xyxy=clip_boxes(labels.boxes_xyxy, record.size))
            if "corners" in labels:  # the peer leaves out an image with a corner outside it
                labels = labels.with_columns(corners=labels.corners.clip(0, record.size))
            (folder / "labels" / split / f"{number}.txt").write_text(shape_rows(labels, record.size, style=".6f"))
    description: dict[str, Any] = {"train": "images/train", "val": "images/val", "names": list(names)}
    if keypoints:
        description |= {"kpt_shape": [keypoints.count, 3], "flip_idx": keypoints.flip_idx}
    (folder / "data.yaml").write_text(json.dumps(description))


def peer_python(*extras: str) -> Path:
    log(f"The peer, ultralytics {VERSION} (AGPL-3.0), is installed from PyPI into {ENVIRONMENT}")
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", f"ultralytics=={VERSION}", *extras], check=True)
    return PYTHON
