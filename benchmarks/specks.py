"""A generated data set of tiny objects in large images, which only tiles can learn."""

from pathlib import Path

import cv2
import numpy as np

from utils.core.files import write_atomic
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.datasets.formats.shapes.yolo_shapes import shape_rows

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
            labels = Instances(np.hstack([corners, corners + OBJECT]).astype(float), classes)
            write_atomic(folder / "labels" / split / f"{index}.txt", shape_rows(labels, (side, side)))
    write_atomic(folder / "data.yaml", "train: images/train\nval: images/val\nnames: [disc, square]\n")
    return folder / "data.yaml"
