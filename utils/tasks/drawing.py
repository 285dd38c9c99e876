"""Draw boxes on images."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.task import Task

FONT = cv2.FONT_HERSHEY_SIMPLEX
SHEET_IMAGES = 16
SHEET_CELL = 480  # pixels, the long side of one image
GRID_MARGIN = 2  # pixels around each image


def class_color(class_id: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.02 + class_id * 0.618) % 1, 0.75, 1))


def draw_boxes(
    image: Pixels, boxes_xyxy: Floats, classes: Sequence[int], captions: Sequence[str], thickness: int | None = None
) -> Pixels:
    """A copy of the image with the boxes on it. Earlier boxes lie on top."""
    image = image.copy()
    thickness = thickness or max(round(max(image.shape[:2]) / 400), 1)
    labels = list(zip(boxes_xyxy.round().astype(int).tolist(), classes, captions, strict=True))
    for (left, top, right, bottom), class_id, caption in reversed(labels):
        color = class_color(class_id)
        cv2.rectangle(image, (left, top), (right, bottom), color, thickness)
        if caption:
            tag = _tag(caption, color, thickness)
            _paste(tag, image, left, top - tag.shape[0])
    return image


def _paste(tag: Pixels, image: Pixels, left: int, top: int) -> None:
    """A tag that would stick out at the top or at a side is moved inside. What still does not fit is cut off."""
    height, width = tag.shape[:2]
    top, left = max(top, 0), max(min(left, image.shape[1] - width), 0)
    target = image[top : top + height, left : left + width]
    target[:] = tag[: target.shape[0], : target.shape[1]]


@lru_cache(maxsize=1024)
def _tag(caption: str, color: tuple[int, ...], thickness: int) -> Pixels:
    """A caption on its colour. It is cached, since a video repeats its captions."""
    font_scale, font_weight = 0.2 + 0.15 * thickness, max(thickness // 2, 1)
    (width, height), descent = cv2.getTextSize(caption, FONT, font_scale, font_weight)
    tag = np.full((height + descent + 2, width + 3, 3), color, np.uint8)
    cv2.putText(tag, caption, (1, height + 1), FONT, font_scale, (0, 0, 0), font_weight, cv2.LINE_AA)
    return tag


def draw_detections(
    task: Task,
    image: Pixels,
    found: Instances,
    names: Sequence[str] | Mapping[int, str] | None,
    with_conf: bool = True,
    thickness: int | None = None,
) -> Pixels:
    """With no `names`, the boxes have no captions."""
    classes = found.classes.tolist()
    if not names:
        captions = [""] * len(found)
    elif with_conf:
        captions = [f"{names[class_id]} {conf:.2f}" for class_id, conf in zip(classes, found.confidence, strict=True)]
    else:
        captions = [names[class_id] for class_id in classes]
    return task.draw(image, found, captions, thickness)


def draw_batch(images: Pixels, boxes_xyxy: Floats, classes: NDArray[np.int64], names: Sequence[str]) -> Pixels:
    """A contact sheet of a training batch, with its labels. Classes of -1 are padding."""
    zoom = SHEET_CELL / max(images.shape[1:3])
    cells = []
    for image, boxes, class_ids in zip(images[:SHEET_IMAGES], boxes_xyxy, classes, strict=False):
        is_label = class_ids >= 0
        label_classes = class_ids[is_label].tolist()
        captions = [names[class_id] for class_id in label_classes]
        resized = np.asarray(cv2.resize(image, None, fx=zoom, fy=zoom), np.uint8)
        cells.append(draw_boxes(resized, boxes[is_label] * zoom, label_classes, captions))
    return grid_of(cells)


def grid_of(images: Sequence[Pixels]) -> Pixels:
    """Four to a row, on white."""
    columns = min(len(images), 4)
    rows = math.ceil(len(images) / columns)
    cell_height, cell_width = np.max([image.shape[:2] for image in images], axis=0) + 2 * GRID_MARGIN
    sheet = np.full((rows * cell_height, columns * cell_width, 3), 255, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        top, left = row * cell_height + GRID_MARGIN, column * cell_width + GRID_MARGIN
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet
