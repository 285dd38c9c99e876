"""A generated data set: filled shapes in cluttered scenes. It lets a first run work with no data at all."""

import math
from pathlib import Path

import cv2
import numpy as np

from utils.core.files import cache_folder, write_atomic
from utils.core.geometry.affine import IDENTITY, hulls
from utils.core.geometry.boxes import Floats, areas, intersections
from utils.core.geometry.keypoints import VISIBLE
from utils.core.geometry.masks import Polygons, mask_column
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.core.logs import log
from utils.datasets.formats.shapes.yolo_shapes import shape_rows

NAMES = ("circle", "square", "triangle", "star")
# Shapes that point somewhere, for oriented boxes and keypoints. With its tip at (1, 0), each has these corners on one
# side, from the tip to the tail.
LEFT_HALVES = {
    "arrow": ((0.2, -0.55), (0.2, -0.25), (-0.95, -0.25)),
    "wedge": ((-0.88, -0.45),),
    "pencil": ((0.5, -0.32), (-0.93, -0.32)),
}
POINTING_NAMES = tuple(LEFT_HALVES)
YAML_LINES = {
    "masks": "columns: polygon\n",
    "oriented": "columns: polygon\n",
    "keypoints": "kpt_shape: [3, 3]\nkpt_names: [tip, left, right]\nflip_idx: [0, 2, 1]\nkpt_lines: [[0, 1], [0, 2]]\n",
}
SPLITS = {"train": 600, "val": 100}
VERSION = 1  # raise it when the images change, so that an old cache is not reused


def shapes_dataset(predict: str = "boxes") -> Path:
    """The set's YAML, in the user's cache folder. It is generated on first use."""
    folder = cache_folder() / (f"shapes-{VERSION}" if predict == "boxes" else f"shapes-{VERSION}-{predict}")
    file_count = 2 * sum(SPLITS.values())  # an image and a label file for each
    if not (folder / "data.yaml").exists() or len(list(folder.glob("*/*/[!.]*"))) != file_count:
        log(f"Generating {sum(SPLITS.values())} images of shapes in {folder}")
        write_shapes(folder, SPLITS, predict=predict)
    return folder / "data.yaml"


def write_shapes(
    folder: Path, splits: dict[str, int], size: tuple[int, int] = (256, 192), predict: str = "boxes"
) -> list[Path]:
    """Write a YOLO data set, and return its files with data.yaml last. Two runs can do this at once."""
    names = POINTING_NAMES if predict in ("oriented", "keypoints") else NAMES
    files = []
    for split_number, (split, count) in enumerate(splits.items()):
        for index in range(count):
            image, outlines, classes = draw_scene(np.random.default_rng([split_number, index]), size, names)
            image_file = folder / "images" / split / f"{split}{index}.jpg"
            write_atomic(image_file, cv2.imencode(".jpg", image)[1].tobytes(), sync=False)
            label_file = folder / "labels" / split / f"{split}{index}.txt"
            write_atomic(label_file, _label_rows(outlines, classes, size, predict), sync=False)
            files += [image_file, label_file]
    data_yaml = folder / "data.yaml"
    paths = "".join(f"{split}: images/{split}\n" for split in splits)
    write_atomic(data_yaml, paths + f"names: [{', '.join(names)}]\n" + YAML_LINES.get(predict, ""))
    return [*files, data_yaml]


def _label_rows(outlines: list[Floats], classes: list[int], size: tuple[int, int], predict: str) -> str:
    labels = Instances(np.array([hulls(outline) for outline in outlines]), np.array(classes))
    if predict == "masks":
        masks = mask_column([Polygons((outline,)) for outline in outlines])
        labels = labels.with_columns(mask=masks, mask_matrix=np.tile(IDENTITY, (len(labels), 1, 1)))
    elif predict == "oriented":
        labels = labels.with_columns(corners=np.array([_box_along_axis(outline) for outline in outlines]))
    elif predict == "keypoints":
        points = np.array([_tip_and_tail(outline) for outline in outlines])
        labels = labels.with_columns(keypoints=np.insert(points, 2, VISIBLE, axis=2))
    return shape_rows(labels, size, style=".5f")


def _tip_and_tail(outline: Floats) -> Floats:
    """Of a pointing shape: its tip, and the left and the right corner of its tail."""
    return outline[[0, len(outline) // 2, len(outline) // 2 + 1]]


def _box_along_axis(outline: Floats) -> Floats:
    tip, left, right = _tip_and_tail(outline)
    along = tip - (left + right) / 2
    across = (right - left) / np.linalg.norm(right - left)
    across *= ((outline - tip) @ across).max()
    return np.array([tip - across, tip + across, tip + across - along, tip - across - along])


def draw_scene(
    rng: np.random.Generator, size: tuple[int, int], names: tuple[str, ...] = NAMES
) -> tuple[Pixels, list[Floats], list[int]]:
    """Returns the image, and each shape's outline and class id."""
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

    boxes, outlines, classes = np.zeros((0, 4)), [], []
    for _ in range(rng.integers(3, 9)):
        class_id = int(rng.integers(len(names)))
        radius = short_side * rng.uniform(0.07, 0.22)
        center = rng.uniform(radius, (width - radius, height - radius))
        outline = center + radius * _outline(names[class_id], rng.uniform(0, math.tau))  # (points, 2)
        box = np.concatenate([outline.min(0), outline.max(0)])[None]
        if (intersections(box, boxes) > 0.2 * np.minimum(areas(box), areas(boxes))).any():
            continue  # it would overlap another shape too much
        background = image[int(center[1]), int(center[0])].astype(int)
        color = (background + rng.integers(50, 206, 3)) % 256  # any colour that stands out
        cv2.fillPoly(image, [np.round((outline - 0.5) * 16).astype(np.int32)], color.tolist(), cv2.LINE_AA, shift=4)
        boxes = np.concatenate([boxes, box])
        outlines.append(outline)
        classes.append(class_id)
    noisy = image + rng.integers(-6, 7, (height, width, 1), np.int16)
    return noisy.clip(0, 255).astype(np.uint8), outlines, classes


def _outline(name: str, rotation: float) -> Floats:
    if name in LEFT_HALVES:
        half = np.array(LEFT_HALVES[name])
        cos, sin = math.cos(rotation), math.sin(rotation)
        return np.array([(1, 0), *half, *half[::-1] * (1, -1)]) @ np.array([[cos, sin], [-sin, cos]])
    corners = {"circle": 48, "square": 4, "triangle": 3, "star": 10}[name]
    angles = rotation + np.arange(corners) * math.tau / corners
    radii = np.where(np.arange(corners) % 2, 0.45, 1.0) if name == "star" else np.ones(corners)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii[:, None]
