"""Tiny objects in very large generated images, with and without tiles.

python -m benchmarks.tiles
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import train
from utils.core.files import write_atomic
from utils.core.geometry.boxes import yolo_rows
from utils.core.images import write_image

OBJECT = 12  # pixels


def write_specks(folder: Path, splits: dict[str, int], side: int = 4096, count: int = 80) -> Path:
    """Discs and squares of any colour, among strokes that are neither. Returns the set's YAML."""
    for number, (split, images) in enumerate(splits.items()):
        for index in range(images):
            rng = np.random.default_rng([number, index])
            wash = rng.integers(60, 196, (side // 128, side // 128, 3), np.uint8)
            image = np.asarray(cv2.resize(wash, (side, side), interpolation=cv2.INTER_CUBIC), np.uint8)
            for start in rng.integers(0, side, (10 * count, 2)):
                cv2.line(
                    image,
                    start.tolist(),
                    (start + rng.integers(-25, 25, 2)).tolist(),
                    rng.integers(0, 256, 3).tolist(),
                    2,
                )
            corners, classes = rng.integers(0, side - OBJECT, (count, 2)), rng.integers(2, size=count)
            disc = np.hypot(*np.mgrid[:OBJECT, :OBJECT] - (OBJECT - 1) / 2) <= OBJECT / 2
            for (x, y), class_id in zip(corners, classes, strict=True):
                patch = image[y : y + OBJECT, x : x + OBJECT]
                patch[disc | bool(class_id)] = (patch[0, 0] + rng.integers(70, 186, 3)) % 256
            write_image(folder / "images" / split / f"{index}.jpg", image)
            rows = yolo_rows(classes, np.hstack([corners, corners + OBJECT]).astype(float), (side, side))
            write_atomic(folder / "labels" / split / f"{index}.txt", rows)
    write_atomic(folder / "data.yaml", "train: images/train\nval: images/val\nnames: [disc, square]\n")
    return folder / "data.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--time", default="2m", help="of each run")
    parser.add_argument("--weights", default="yolox_nano", help="'' trains from scratch")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = write_specks(Path(scratch), {"train": 12, "val": 4})
        flags: dict[str, Any] = {"data": data, "project": scratch, "noplots": True}
        for tile in (None, "auto"):
            result = train.run(**flags, weights=options.weights, imgsz=320, time=options.time, tile=tile)
            print(f"--tile {tile}: mAP50 {result['map50']:.3f}, mAP50-95 {result['map50_95']:.3f}")


if __name__ == "__main__":
    main()
