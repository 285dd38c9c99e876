"""Draw boxes, outlines and points. Each `draw_` function returns a copy, in which earlier objects lie on top."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels

FONT = cv2.FONT_HERSHEY_SIMPLEX
SHEET_IMAGES = 16
SHEET_CELL = 480  # pixels, the long side of one image
GRID_MARGIN = 2  # pixels around each image
FILL_OPACITY = 0.35
FRACTION_BITS = 4
FAR = 1e6  # pixels; further points would overflow

Lines = Sequence[Sequence[Floats]]  # for each object, some (P, 2) lines


def class_color(class_id: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.02 + class_id * 0.618) % 1, 0.75, 1))


def draw_boxes(image: Pixels, boxes_xyxy: Floats, classes: Sequence[int], thickness: int | None) -> Pixels:
    image, thickness = image.copy(), line_width(image, thickness)
    for box, class_id in zip(boxes_xyxy[::-1].round().astype(int).tolist(), reversed(classes), strict=True):
        cv2.rectangle(image, box[:2], box[2:], class_color(class_id), thickness)
    return image


def draw_lines(
    image: Pixels, lines: Lines, classes: Sequence[int], thickness: int | None, closed: bool = False
) -> Pixels:
    image, thickness = image.copy(), line_width(image, thickness)
    for own_lines, class_id in zip(reversed(lines), reversed(classes), strict=True):
        cv2.polylines(
            image, _fixed_point(own_lines), closed, class_color(class_id), thickness, cv2.LINE_AA, FRACTION_BITS
        )
    return image


def draw_filled(image: Pixels, outlines: Lines, classes: Sequence[int], thickness: int | None) -> Pixels:
    filled = image.copy()
    for own_outlines, class_id in zip(reversed(outlines), reversed(classes), strict=True):
        if own_outlines:
            cv2.fillPoly(filled, _fixed_point(own_outlines), class_color(class_id), cv2.LINE_8, FRACTION_BITS)
    cv2.addWeighted(filled, FILL_OPACITY, image, 1 - FILL_OPACITY, 0, dst=filled)
    return draw_lines(filled, outlines, classes, thickness, closed=True)


def draw_points(image: Pixels, points: Floats, numbers: Sequence[int], thickness: int | None) -> Pixels:
    """Each point's number decides its colour."""
    image, radius = image.copy(), line_width(image, thickness) + 2
    for (x, y), number in zip(points.clip(-FAR, FAR).round().astype(int).tolist(), numbers, strict=True):
        cv2.circle(image, (x, y), radius + 1, (0, 0, 0), cv2.FILLED, cv2.LINE_AA)
        cv2.circle(image, (x, y), radius, class_color(number), cv2.FILLED, cv2.LINE_AA)
    return image


def put_captions(
    image: Pixels, corners: Floats, classes: Sequence[int], captions: Sequence[str], thickness: int | None
) -> Pixels:
    """On the image itself. Each stands on its corner."""
    thickness = line_width(image, thickness)
    labels = list(zip(corners.round().astype(int).tolist(), classes, captions, strict=True))
    for (left, top), class_id, caption in reversed(labels):
        if caption:
            put_caption(image, caption, (left, top), class_color(class_id), thickness)
    return image


def put_caption(image: Pixels, caption: str, corner: tuple[int, int], color: tuple[int, ...], thickness: int) -> int:
    """On the image itself, standing on the corner. Returns its height."""
    tag = _tag(caption, color, thickness)
    height, width = tag.shape[:2]
    # A tag that would stick out at the top or at a side is moved inside. What still does not fit is cut off.
    top, left = max(corner[1] - height, 0), max(min(corner[0], image.shape[1] - width), 0)
    target = image[top : top + height, left : left + width]
    target[:] = tag[: target.shape[0], : target.shape[1]]
    return int(height)


def line_width(image: Pixels, chosen: int | None) -> int:
    return chosen or max(round(max(image.shape[:2]) / 400), 1)


def _fixed_point(lines: Sequence[Floats]) -> list[NDArray[np.int32]]:
    """As OpenCV takes them, with a pixel's centre at whole coordinates."""
    return [((line.clip(-FAR, FAR) - 0.5) * 2**FRACTION_BITS).round().astype(np.int32) for line in lines]


@lru_cache(maxsize=1024)
def _tag(caption: str, color: tuple[int, ...], thickness: int) -> Pixels:
    """A caption on its colour. It is cached, since a video repeats its captions."""
    font_scale, font_weight = 0.2 + 0.15 * thickness, max(thickness // 2, 1)
    (width, height), descent = cv2.getTextSize(caption, FONT, font_scale, font_weight)
    tag = np.full((height + descent + 2, width + 3, 3), color, np.uint8)
    cv2.putText(tag, caption, (1, height + 1), FONT, font_scale, (0, 0, 0), font_weight, cv2.LINE_AA)
    return tag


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
