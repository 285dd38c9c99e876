"""A generated data set: filled shapes in cluttered scenes. It lets a first run work with no data at all."""

import math
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np

from utils.core.boxes import Floats, areas, intersections, yolo_rows
from utils.core.files import cache_folder
from utils.core.images import Pixels
from utils.core.logs import log
from utils.errors import LookonceError

NAMES = ("circle", "square", "triangle", "star")
SPLITS = {"train": 600, "val": 100}
VERSION = 1  # raise it when the images change, so that an old cache is not reused


def shapes_dataset() -> Path:
    """The set's YAML, in the user's cache folder. It is generated on first use."""
    folder = cache_folder() / f"shapes-{VERSION}"
    file_count = 2 * sum(SPLITS.values())  # an image and a label file for each
    if not (folder / "data.yaml").exists() or len(list(folder.glob("*/*/*"))) != file_count:
        log(f"Generating {sum(SPLITS.values())} images of shapes in {folder}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Built apart and moved in file by file, so that two runs can do this at once.
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                for path in write_shapes(Path(scratch), SPLITS):
                    target = folder / path.relative_to(scratch)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    os.replace(path, target)
        except OSError as error:
            raise LookonceError(
                f"{folder}: cannot be written ({error.strerror}). Set XDG_CACHE_HOME to a folder that can."
            ) from None
    return folder / "data.yaml"


def write_shapes(folder: Path, splits: dict[str, int], size: tuple[int, int] = (256, 192)) -> list[Path]:
    """Write a YOLO data set, and return its files with data.yaml last."""
    files = []
    for split_number, (split, count) in enumerate(splits.items()):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            image, boxes, classes = draw_scene(np.random.default_rng([split_number, index]), size)
            image_file = folder / "images" / split / f"{split}{index}.jpg"
            image_file.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
            label_file = folder / "labels" / split / f"{split}{index}.txt"
            label_file.write_text(yolo_rows(np.array(classes), boxes, size, style=".5f"))
            files += [image_file, label_file]
    data_yaml = folder / "data.yaml"
    data_yaml.write_text("".join(f"{split}: images/{split}\n" for split in splits) + f"names: [{', '.join(NAMES)}]\n")
    return [*files, data_yaml]


def draw_scene(rng: np.random.Generator, size: tuple[int, int]) -> tuple[Pixels, Floats, list[int]]:
    """Returns the image, (n, 4) xyxy boxes and n class ids."""
    width, height = size
    short_side = min(size)
    coarse_colors = rng.integers(40, 216, (3, 4, 3), np.uint8)
    image = np.asarray(cv2.resize(coarse_colors, size, interpolation=cv2.INTER_CUBIC), np.uint8)
    for _ in range(rng.integers(8, 20)):  # clutter: strokes and specks, which are not objects
        center = rng.uniform(0, size, (1, 2))
        spread = short_side * rng.choice([0.01, 0.2])
        points = (center + rng.normal(0, spread, (3, 2))).astype(np.int32)
        color = rng.integers(0, 256, 3)
        thickness = int(rng.integers(1, 2 + short_side // 96))
        cv2.polylines(image, [points], False, color.tolist(), thickness, cv2.LINE_AA)

    boxes, classes = np.zeros((0, 4)), []
    for _ in range(rng.integers(3, 9)):
        class_id = int(rng.integers(len(NAMES)))
        radius = short_side * rng.uniform(0.07, 0.22)
        center = rng.uniform(radius, (width - radius, height - radius))
        outline = center + radius * _outline(NAMES[class_id], rng.uniform(0, math.tau))  # (points, 2)
        box = np.concatenate([outline.min(0), outline.max(0)])[None]
        if (intersections(box, boxes) > 0.2 * np.minimum(areas(box), areas(boxes))).any():
            continue  # it would overlap another shape too much
        background = image[int(center[1]), int(center[0])].astype(int)
        color = (background + rng.integers(50, 206, 3)) % 256  # any colour that stands out
        cv2.fillPoly(image, [np.round((outline - 0.5) * 16).astype(np.int32)], color.tolist(), cv2.LINE_AA, shift=4)
        boxes = np.concatenate([boxes, box])
        classes.append(class_id)
    noisy = image + rng.integers(-6, 7, (height, width, 1), np.int16)
    return noisy.clip(0, 255).astype(np.uint8), boxes, classes


def _outline(name: str, rotation: float) -> Floats:
    corners = {"circle": 48, "square": 4, "triangle": 3, "star": 10}[name]
    angles = rotation + np.arange(corners) * math.tau / corners
    radii = np.where(np.arange(corners) % 2, 0.45, 1.0) if name == "star" else np.ones(corners)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii[:, None]
