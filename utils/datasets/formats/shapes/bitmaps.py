"""Painted masks, as COCO, CVAT, LabelMe and Label Studio encode them."""

import base64
import io
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.files import FileError, Place
from utils.core.geometry.masks import MAX_PIXELS, Bitmap

DAMAGED = "its mask is damaged. Export the labels again."


def coco_bitmap(counts: object, size: object, place: Place) -> Bitmap:
    """`counts` is a list of run lengths or their compressed text, and `size` is [height, width]."""
    try:
        height, width = np.array(size, np.int64).tolist()
        lengths = _decompressed(counts) if isinstance(counts, str) else counts
        return Bitmap(_checked_runs(lengths, width, height, place).cumsum(), height)
    except (ValueError, TypeError, OverflowError):
        raise FileError(place, DAMAGED) from None


def _decompressed(text: str) -> list[int]:
    """Each character holds five bits of a signed number, and a bit that says whether more follow."""
    lengths: list[int] = []
    value, shift = 0, 0
    for byte in text.encode():
        more_follow, bits = divmod(byte - ord("0"), 32)
        value += bits << shift
        shift += 5
        if shift > 64:
            raise ValueError("a run is too long")
        if more_follow:
            continue
        if bits >= 16:
            value -= 1 << shift
        if len(lengths) > 2:  # from the fourth on, a number is the change from the last run of its kind
            value += lengths[-2]
        lengths.append(value)
        value, shift = 0, 0
    return lengths


def _checked_runs(lengths: object, width: int, height: int, place: Place) -> NDArray[np.int64]:
    runs = np.array(lengths, np.int64)
    if width * height > MAX_PIXELS:
        raise FileError(place, f"its mask has over {MAX_PIXELS:,} pixels, which is the limit. Use smaller images.")
    if runs.ndim != 1 or min(width, height) < 1 or runs.min(initial=0) < 0 or sum(runs.tolist()) != width * height:
        raise FileError(place, f"its mask's runs do not add up to {width}x{height} pixels. Export the labels again.")
    return runs


def cvat_bitmap(text: str, box_xyxy: Sequence[float], place: Place) -> Bitmap:
    """Run lengths along the rows of its box."""
    left, top, right, bottom = map(round, box_xyxy)
    try:
        runs = _checked_runs([int(word) for word in text.split(",")], right - left, bottom - top, place)
    except (ValueError, OverflowError):
        raise FileError(place, DAMAGED) from None
    return Bitmap.of(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(bottom - top, -1), (left, top))


def labelme_bitmap(text: str, box_xyxy: Sequence[float], place: Place) -> Bitmap:
    """A PNG of its box, in base64."""
    try:
        pixels = cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_GRAYSCALE)
    except (ValueError, cv2.error):
        pixels = None
    if pixels is None:
        raise FileError(place, DAMAGED)
    return Bitmap.of(pixels > 0, (int(box_xyxy[0]), int(box_xyxy[1])))


def brush_bitmap(encoded: Sequence[int], size: tuple[int, int], place: Place) -> Bitmap:
    """Label Studio's brush: the whole image as RGBA, in a stream of bits that holds runs and plain stretches."""
    width, height = size

    def take(count: int) -> int:
        return int(bits.read(count), 2)  # raises ValueError at the end

    try:
        bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(encoded)))
        if take(32) != 4 * width * height:
            raise FileError(place, f"its mask is not of a {width}x{height} image. Use the image that it was drawn on.")
        value_bits = take(5) + 1
        length_bits = [take(4) + 1 for _ in range(4)]
        values, filled = np.zeros(4 * width * height, np.uint8), 0
        while filled < len(values):
            is_run = take(1)
            length = take(length_bits[take(2)]) + 1
            values[filled : filled + length] = [take(value_bits) for _ in range(1 if is_run else length)]
            filled += length
    except (ValueError, TypeError, OverflowError):
        raise FileError(place, DAMAGED) from None
    alpha = values.reshape(height, width, 4)[..., 3]
    return Bitmap.of(alpha > alpha.max() / 2)  # a brush is translucent, and its edge fades
