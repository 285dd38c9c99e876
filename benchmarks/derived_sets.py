"""Two data sets that are cut from another, for the accuracy benchmark. The labels stay the work of its makers.

python -m benchmarks.derived_sets --data path/to/aquarium --out path/to/folder

`large` has a crop around each of the largest objects, so that one object fills most of each image. `few` keeps the
labels of 100 training images, and has the other training images in `few/unlabelled`.
"""

import argparse
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.peer import write_yolo_copy
from utils.core.geometry.boxes import areas, yolo_rows
from utils.core.images import read_image, write_image
from utils.datasets.cutouts import MIN_VISIBLE
from utils.datasets.labels.records import Record
from utils.datasets.load import load_dataset
from utils.datasets.splits import training_splits

FEW_IMAGES = 100
SMALLEST_LARGE = 160  # pixels of the original, for an object's long side
FILLED = 0.6, 0.95  # the share of a crop's side that its object takes


def write_few(folder: Path, names: Sequence[str], train: Sequence[Record], val: Sequence[Record]) -> None:
    shuffled = Random(0).sample(train, len(train))
    write_yolo_copy(folder / "labelled", names, {"train": shuffled[:FEW_IMAGES], "val": val})
    (folder / "unlabelled").mkdir(exist_ok=True)
    for record in shuffled[FEW_IMAGES:]:
        shutil.copyfile(record.path, folder / "unlabelled" / record.path.name)


def write_large(folder: Path, names: Sequence[str], splits: dict[str, Sequence[Record]]) -> None:
    rng = Random(0)
    for split, records in splits.items():
        (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
        for number, record in enumerate(records):
            if window := _window_around_largest(record, rng):
                left, top, right, bottom = window
                cut = record.labels.clipped(window).shifted((-left, -top))
                labels = cut[areas(cut.boxes_xyxy) > MIN_VISIBLE * areas(record.labels.boxes_xyxy)]
                rows = yolo_rows(labels.classes, labels.boxes_xyxy, (right - left, bottom - top))
                (folder / "labels" / split / f"{number}.txt").write_text(rows)
                write_image(
                    folder / "images" / split / f"{number}.jpg", read_image(record.path)[top:bottom, left:right]
                )
    (folder / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": list(names)}))


def _window_around_largest(record: Record, rng: Random) -> tuple[int, int, int, int] | None:
    if not len(record.labels):
        return None
    box = record.labels.boxes_xyxy[areas(record.labels.boxes_xyxy).argmax()]
    sides = box[2:] - box[:2]
    if sides.max() < SMALLEST_LARGE:
        return None
    size = np.minimum(sides.max() / rng.uniform(*FILLED), record.size).astype(int)
    corner = (box[:2] - (size - sides) * [rng.random(), rng.random()]).clip(0, record.size - size)
    left, top = corner.astype(int).tolist()
    return left, top, left + int(size[0]), top + int(size[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    dataset = load_dataset(options.data)
    train, val = training_splits(dataset)
    write_few(options.out / "few", dataset.names, train, val)
    write_large(options.out / "large", dataset.names, {"train": train, "val": val})


if __name__ == "__main__":
    main()
