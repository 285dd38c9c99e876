"""Open whatever --data names, in place, and say what was found."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from utils.datasets.coco import is_coco, read_coco, read_json
from utils.datasets.records import Dataset
from utils.datasets.shapes import shapes_dataset
from utils.datasets.voc import read_voc
from utils.datasets.yolo import read_yolo_folder, read_yolo_yaml
from utils.errors import InputError
from utils.files import typed_path, visible_files
from utils.logs import log, warn
from utils.yaml_files import read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
USUAL_YAMLS = ("data.yaml", "dataset.yaml")
FORMATS = "Give a YOLO YAML, a COCO JSON file, or a folder in YOLO, Pascal VOC or COCO layout."


def load_dataset(data: str | Sequence[str] | None, images: Sequence[str] = (), strict: bool = False) -> Dataset:
    """With no `data`, the generated shapes."""
    if not isinstance(data, str):
        if len(data or ()) > 1 or images or strict:
            raise InputError("Several data sets, --images and --strict are not read yet.")
        data = data[0] if data else None
    # Not resolve(): labels are found by the path as given, and the images are often links.
    path = shapes_dataset() if data is None else Path(os.path.abspath(typed_path(data)))
    if not path.exists():
        raise InputError(f"--data '{data}': no such file or folder. {FORMATS}")
    if data == "":
        raise InputError(f"--data is empty. {FORMATS}")
    dataset = _read_folder(path) if path.is_dir() else _read_file(path)
    if not dataset.splits:
        hint = f" First problem: {dataset.problems[0].kind}: {dataset.problems[0].place}." if dataset.problems else ""
        raise InputError(f"{path}: no labelled image was found.{hint} {FORMATS}")
    return dataset


def _read_file(path: Path) -> Dataset:
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_yolo_yaml(path)
    if path.suffix.lower() == ".json" and is_coco(document := read_json(path)):
        return read_coco(path, {path: document})
    raise InputError(f"{path}: is not a data set that Lookonce reads. {FORMATS}")


def _describes_data(path: Path) -> bool:
    top = read_yaml(path).value
    return path.name in USUAL_YAMLS or (isinstance(top, dict) and ("names" in top or "train" in top))


def _read_folder(folder: Path) -> Dataset:
    yamls = [path for path in visible_files(folder) if path.suffix.lower() in YAML_SUFFIXES and _describes_data(path)]
    if len(yamls) > 1:
        raise InputError(f"{folder}: holds both {yamls[0].name} and {yamls[1].name}. Give --data the one to use.")
    if yamls:
        return read_yolo_yaml(yamls[0])

    files = visible_files(folder, recursive=True)
    jsons = [path for path in files if path.suffix.lower() == ".json"]
    # COCO's own download has captions and key points beside the boxes.
    jsons = [path for path in jsons if path.name.startswith("instances")] or jsons
    if documents := {path: document for path in jsons if is_coco(document := read_json(path))}:
        return read_coco(folder, documents)
    if xmls := [path for path in files if path.suffix.lower() == ".xml"]:
        return read_voc(folder, xmls)
    if names := [path for path in files if path.name.lower() == "classes.txt" or path.suffix == ".names"]:
        return read_yolo_folder(folder, names[0])
    nested = [path for path in files if path.name in USUAL_YAMLS]
    hint = (
        f"Did you mean {nested[0]}?"
        if nested
        else "YOLO labels need a data.yaml or a classes.txt that names the classes."
    )
    raise InputError(f"{folder}: holds no data set that Lookonce reads. {hint} {FORMATS}")


def report_dataset(dataset: Dataset, imgsz: int | None = None) -> None:
    counts = "; ".join(
        f"{split} {len(records):,} images, {sum(len(record.classes) for record in records):,} boxes"
        for split, records in dataset.splits.items()
    )
    log(f"Data: {dataset.source} ({dataset.format}, {len(dataset.names)} classes): {counts}")
    for kind, count in Counter(problem.kind for problem in dataset.problems).items():
        places = [problem.place for problem in dataset.problems if problem.kind == kind][:3]
        warn(f"{count} x {kind}: {', '.join(places)}{', ...' if count > len(places) else ''}")
