"""Draw boxes on pictures."""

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
SHEET_PICTURES = 16
SHEET_CELL = 480  # pixels, the long side of one picture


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
            room = image[max(top - len(tag), 0) :, max(min(left, image.shape[1] - tag.shape[1]), 0) :]
            room[: len(tag), : tag.shape[1]] = tag[: len(room), : room.shape[1]]
    return image


@lru_cache(maxsize=1024)
def _tag(caption: str, color: tuple[int, ...], thickness: int) -> Pixels:
    """Kept, since a video repeats its captions."""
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
    pairs = zip(classes, found.confidence, strict=True)
    captions = [names[each] + f" {conf:.2f}" * with_conf if names else "" for each, conf in pairs]
    return task.draw(image, found, captions, thickness)


def draw_batch(images: Pixels, boxes_xyxy: Floats, classes: NDArray[np.int64], names: Sequence[str]) -> Pixels:
    """A contact sheet of a training batch, with its labels. Classes of -1 are padding."""
    zoom = SHEET_CELL / max(images.shape[1:3])
    pictures = []
    for image, boxes, ids in zip(images[:SHEET_PICTURES], boxes_xyxy, classes, strict=False):
        real = ids[ids >= 0].tolist()
        enlarged = np.asarray(cv2.resize(image, None, fx=zoom, fy=zoom), np.uint8)
        pictures.append(draw_boxes(enlarged, boxes[ids >= 0] * zoom, real, [names[each] for each in real]))
    return grid_of(pictures)


def grid_of(pictures: Sequence[Pixels]) -> Pixels:
    """Four to a row, on white."""
    columns = min(len(pictures), 4)
    height, width = np.max([each.shape[:2] for each in pictures], axis=0) + 4
    sheet = np.full((math.ceil(len(pictures) / columns) * height, columns * width, 3), 255, np.uint8)
    for number, each in enumerate(pictures):
        top, left = number // columns * height + 2, number % columns * width + 2
        sheet[top : top + each.shape[0], left : left + each.shape[1]] = each
    return sheet
