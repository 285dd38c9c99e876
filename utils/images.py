"""The one image decoder, for train, val and detect. An image is upright RGB uint8, (height, width, 3)."""

import struct
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from utils.errors import InputError
from utils.files import read_bytes, write_atomic

Pixels = NDArray[np.uint8]

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp")
PAD_VALUE = 114
SIXTEEN_BIT_RULE = "divide by 256"
JPEG_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    try:
        with Image.open(path) as image:
            width, height = image.size
            turned = _is_turned(image.info.get("exif", b""))  # Pillow turns a TIFF's size itself
    except Image.DecompressionBombError:
        raise InputError(f"{path}: has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. Cut it into parts.") from None
    except (OSError, ValueError) as error:
        raise _unreadable(path, getattr(error, "strerror", None)) from None
    return (height, width) if turned else (width, height)


def _is_turned(exif_block: bytes) -> bool:
    """Not by Image.getexif(): that decodes a whole PNG, and also heeds XMP, which OpenCV does not."""
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # OpenCV too passes over a damaged block
        exif.load(exif_block)
    return exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def fitted_size(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    ratio = long_side / max(size)
    return max(round(size[0] * ratio), 1), max(round(size[1] * ratio), 1)


def read_image(path: Path, size: tuple[int, int] | None = None, long_side: int | None = None) -> Pixels:
    """Decode a file. Given its `size` and a `long_side`, also scale it to that."""
    content = read_bytes(path)
    mode = cv2.IMREAD_COLOR
    if size and long_side and content.startswith(b"\xff\xd8"):
        # A JPEG decodes faster at a fraction of its size. A side that does not divide is rounded up, which
        # would shift the boxes, so that is allowed only where the shift stays under half a final pixel.
        for factor, reduced in JPEG_REDUCTIONS.items():
            exact = size[0] % factor == size[1] % factor == 0
            if max(size) >= long_side * factor * (1 if exact else 2):
                mode = reduced
                break
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), mode) if content else None
    if bgr is None:
        raise _unreadable(path)
    if size and long_side:
        shrinks = max(bgr.shape[:2]) > long_side
        bgr = cv2.resize(
            bgr, fitted_size(size, long_side), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        )
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)


def write_image(path: Path, image: Pixels) -> None:
    codec = path.suffix.lower().replace(".mpo", ".jpg")
    write_atomic(path, cv2.imencode(codec, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes(), sync=False)


def _unreadable(path: Path, reason: str | None = None) -> InputError:
    return InputError(f"{path}: cannot be read as an image ({reason or 'damaged, or not one'}). Replace or remove it.")
