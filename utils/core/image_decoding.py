"""Open and decode an image's bytes with Pillow and OpenCV, and turn the pixels upright."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from utils.core.files import FileError, OverLimit
from utils.core.image_formats import (
    DECODED_FORMATS,
    RAW_SUFFIXES,
    UNSCALED_SAMPLES,
    unread_format,
    why_unreadable,
)

Pixels = NDArray[np.uint8]

MAX_PIXELS = 178_956_970  # Pillow's own limit
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
MAX_EXIF_BYTES = 70_000  # a JPEG's limit, with room for what follows it in a PNG
PILLOW_COMPRESSIONS = ("lzma", "webp", "zstd")  # of TIFFs; OpenCV's wheels are built without them
# What Pillow's many parsers raise for a damaged file.
PILLOW_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    OverflowError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    struct.error,
)
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # cv2.flip's, by EXIF orientation, once the sides are swapped


@contextmanager
def explaining_failure(file: BinaryIO, path: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise OverLimit(path, f"has over {MAX_PIXELS:,} pixels. Cut it into parts.") from None
    except (*PILLOW_ERRORS, cv2.error):
        raise FileError(path, why_unreadable(file, path)) from None


def open_image(file: BinaryIO, path: Path | str) -> tuple[Image.Image, tuple[int, int], int]:
    """-> the image, not yet decoded, its upright size and its orientation.

    Headers and pixels both go by this, so they agree on which way is up.
    """
    image = Image.open(file)
    if image.format not in DECODED_FORMATS:
        raise FileError(path, unread_format(str(image.format)))
    if image.width * image.height > MAX_PIXELS:  # a program that calls us may have lifted Pillow's limit
        raise Image.DecompressionBombError
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise FileError(path, UNSCALED_SAMPLES)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if str(path).lower().endswith(RAW_SUFFIXES):  # the TIFF in it is only a preview
            raise FileError(path, unread_format("camera RAW"))
        # Both libraries turn a TIFF's pixels themselves, but older Pillows do not turn its size.
        width, height = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        is_sideways = image.tag_v2.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image, (height, width) if is_sideways else (width, height), 1
    exif_block = image.info.get("exif", b"")
    if image.format == "PNG" and not exif_block:
        exif_block = _trailing_exif(file)
    orientation = _orientation(exif_block)
    return image, (image.height, image.width) if orientation > 4 else image.size, orientation


def _trailing_exif(png: BinaryIO) -> bytes:
    """ImageMagick puts a PNG's EXIF after the pixels, where Pillow finds it only by decoding them."""
    png.seek(max(png.seek(0, os.SEEK_END) - MAX_EXIF_BYTES, 0))
    tail = png.read()
    chunk = re.search(rb"eXIf(II\*\0|MM\0\*)", tail)
    return tail[chunk.start(1) :] if chunk else b""


def _orientation(exif_block: bytes) -> int:
    """Not by Image.getexif(): that decodes a whole PNG, and also heeds XMP, which most programs do not."""
    if not exif_block:
        return 1
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # a damaged block is passed over, as OpenCV does
        exif.load(exif_block)
    value = exif.get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def decode_upright(
    path: Path | str, content: bytes, mode: int, expected_size: tuple[int, int] | None = None
) -> cv2.typing.MatLike:
    """-> upright BGR uint8."""
    if content.startswith(JPEG_START) and not content.endswith(JPEG_END):
        content += JPEG_END  # with it, the decoder keeps the part that is there
    file = io.BytesIO(content)
    with explaining_failure(file, path):
        image, size, orientation = open_image(file, path)
        if expected_size and size != tuple(expected_size):
            raise FileError(
                path,
                f"was {expected_size[0]}x{expected_size[1]} when it was first read, but is {size[0]}x{size[1]}, "
                "so its boxes do not fit. Put the first image back, or start again with this one.",
            )
        bgr = _decode_with_opencv(image, content, mode)
        if bgr is None:
            bgr = cv2.cvtColor(_stored_pixels(image), cv2.COLOR_RGB2BGR)
        bgr = _turn_upright(bgr, orientation)
    if mode == cv2.IMREAD_COLOR and bgr.shape[1::-1] != size:
        raise FileError(path, "states another size or rotation than its pixels have. Save it again, as JPEG or PNG.")
    return bgr


def _decode_with_opencv(image: Image.Image, content: bytes, mode: int) -> cv2.typing.MatLike | None:
    """-> BGR uint8, or None for a file that is left to Pillow."""
    if image.format == "TIFF":
        # OpenCV would darken a TIFF by its alpha, and no other format.
        if image.mode == "RGBA" or image.info.get("compression") in PILLOW_COMPRESSIONS:
            return None
        mode |= cv2.IMREAD_ANYDEPTH  # left to itself, it scales colour TIFFs by another rule
    else:
        mode |= cv2.IMREAD_IGNORE_ORIENTATION
    try:
        bgr = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error:
        return None
    if bgr is None or bgr.dtype == np.uint8:
        return bgr
    if bgr.dtype != np.uint16:
        raise ValueError("the samples have no known scale")
    return (bgr.astype(np.uint16) >> 8).astype(np.uint8)


def pillow_pixels(image: Image.Image) -> Pixels:
    """An image that Pillow has opened, by the rules that its file would be read by."""
    rgb = _stored_pixels(image)  # first, since a PNG's EXIF may follow its pixels
    orientation = 1 if image.format == "TIFF" else _orientation(image.info.get("exif", b""))
    return np.asarray(_turn_upright(rgb, orientation), np.uint8)


def _stored_pixels(image: Image.Image) -> Pixels:
    """-> RGB uint8, with no EXIF rotation applied."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        return np.dstack([grey] * 3)
    return np.asarray(image.convert("RGB"))


def _turn_upright(pixels: cv2.typing.MatLike, orientation: int) -> cv2.typing.MatLike:
    if orientation > 4:
        pixels = cv2.transpose(pixels)
    if orientation in FLIP_CODES:
        pixels = cv2.flip(pixels, FLIP_CODES[orientation])
    return pixels
