"""The one image decoder, for train, val and detect. An image is upright RGB uint8, (height, width, 3)."""

import hashlib
import io
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from utils.files import FileError, OverLimit, read_bytes, write_atomic

Pixels = NDArray[np.uint8]

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp")
PAD_VALUE = 114
SIXTEEN_BIT_RULE = "divide by 256"  # the same for every image, so that a brightness means the same in all of them
MAX_PIXELS = 178_956_970  # Pillow's own limit
HEAD_BYTES, TAIL_BYTES = 16_384, 2048
JPEG_START, JPEG_END, TIFF_STARTS = b"\xff\xd8", b"\xff\xd9", (b"II", b"MM")
JPEG_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


class Header(NamedTuple):
    size: tuple[int, int]  # upright width and height
    orientation: int  # EXIF's: 1 is stored upright, and 5 to 8 are stored with their sides swapped
    cut_off: bool  # a JPEG that ends early: what is missing decodes as grey
    sample: int  # a 64-bit hash of the file's length and both its ends; copies share it


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height."""
    return read_header(path).size


def read_header(path: Path | str) -> Header:
    """What the two ends of a file tell. It is decoded only where they give cause for doubt."""
    try:
        with open(path, "rb") as file:
            return _read_header(file, path)
    except Image.DecompressionBombError:
        raise OverLimit(path, f"has over {MAX_PIXELS:,} pixels. Cut it into parts.") from None
    except (OSError, ValueError, SyntaxError, OverflowError) as error:
        raise _unreadable(path, getattr(error, "strerror", None)) from None


def _read_header(file: BinaryIO, path: Path | str) -> Header:
    length = os.fstat(file.fileno()).st_size
    head = file.read(HEAD_BYTES)
    file.seek(max(length - TAIL_BYTES, 0))
    tail = file.read()
    image = Image.open(file)
    if image.mode in ("F", "I") and image.format == "TIFF":
        raise FileError(path, "has signed, 32-bit or floating-point samples. Save it with 8 or 16 unsigned bits.")
    orientation = _orientation(image.info.get("exif", b""))  # Pillow turns a TIFF's size itself
    cut_off = False
    if head.startswith(JPEG_START):
        # Phones append data after the end, and a thumbnail has an end of its own. Pillow stopped where pixels begin.
        cut_off = not tail.endswith(JPEG_END) and JPEG_END not in file.read()
    if cut_off or not (head.startswith(JPEG_START) or _is_whole(image, head, tail, length)):
        read_image(path)
    sample = hashlib.sha1(b"%d " % length + head + tail, usedforsecurity=False).digest()
    width, height = image.size
    size = (height, width) if orientation > 4 else (width, height)
    return Header(size, orientation, cut_off, int.from_bytes(sample[:8], "little"))


def _is_whole(image: Image.Image, head: bytes, tail: bytes, length: int) -> bool:
    if image.format == "PNG":
        return b"IEND" in tail
    if image.format == "TIFF":
        tags, names = getattr(image, "tag_v2", {}), ExifTags.Base
        starts = tags.get(names.StripOffsets) or tags.get(names.TileOffsets, ())
        counts = tags.get(names.StripByteCounts) or tags.get(names.TileByteCounts, ())
        return all(start + count <= length for start, count in zip(starts, counts, strict=False))
    stated = {"BMP": head[2:6], "WEBP": head[4:8]}.get(image.format or "", b"")
    return 0 < int.from_bytes(stated, "little") <= length


def _orientation(exif_block: bytes) -> int:
    """Not by Image.getexif(): that decodes a whole PNG, and also heeds XMP, which OpenCV does not."""
    if not exif_block:
        return 1
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # OpenCV too passes over a damaged block
        exif.load(exif_block)
    value = exif.get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def fitted_size(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    ratio = long_side / max(size)
    return max(round(size[0] * ratio), 1), max(round(size[1] * ratio), 1)


def read_image(path: Path | str, size: tuple[int, int] | None = None, long_side: int | None = None) -> Pixels:
    """Decode a file. Given its `size` and a `long_side`, also scale it to that."""
    return decode_image(read_bytes(path), path, size, long_side)


def decode_image(
    content: bytes, path: Path | str, size: tuple[int, int] | None = None, long_side: int | None = None
) -> Pixels:
    """`path` is only for messages."""
    mode = cv2.IMREAD_COLOR
    if size and long_side and content.startswith(JPEG_START):
        # A JPEG decodes faster at a fraction of its size. A side that does not divide is rounded up, which
        # would shift the boxes, so that is allowed only where the shift stays under half a final pixel.
        for factor, reduced in JPEG_REDUCTIONS.items():
            exact = size[0] % factor == size[1] % factor == 0
            if max(size) >= long_side * factor * (1 if exact else 2):
                mode = reduced
                break
    bgr = _decode(path, content, mode)
    if size and long_side:
        bgr = scale_image(bgr, size, long_side)
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)


def scale_image(image: cv2.typing.MatLike, size: tuple[int, int], long_side: int) -> Pixels:
    """`size` is the original's, of which `image` may be a reduced copy."""
    fitted = fitted_size(size, long_side)
    if image.shape[1::-1] != fitted:
        shrinks = max(image.shape[:2]) > long_side
        image = cv2.resize(image, fitted, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return np.asarray(image, np.uint8)


def read_thumbnail(path: Path, size: tuple[int, int], side: int) -> Pixels:
    """A (side, side) grey picture of the whole image, at the least cost."""
    content = read_bytes(path)
    factor = next((each for each in JPEG_REDUCTIONS if min(size) >= 2 * side * each), 1)
    reduces = factor > 1 and content.startswith(JPEG_START)
    bgr = _decode(path, content, JPEG_REDUCTIONS[factor] if reduces else cv2.IMREAD_COLOR)
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    return np.asarray(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def has_sixteen_bits(path: Path) -> bool:
    stored = cv2.imdecode(np.frombuffer(read_bytes(path), np.uint8), cv2.IMREAD_ANYDEPTH)
    return stored is not None and stored.dtype == np.uint16


def _decode(path: Path | str, content: bytes, mode: int) -> cv2.typing.MatLike:
    """-> upright BGR uint8."""
    if content.startswith(JPEG_START) and not content.endswith(JPEG_END):
        content += JPEG_END  # with it, the decoder keeps the part that is there
    try:
        if content.startswith(TIFF_STARTS):
            image = Image.open(io.BytesIO(content))
            if image.mode == "RGBA":  # OpenCV would darken a TIFF by its alpha, and no other format
                return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGBA2BGR)
            mode |= cv2.IMREAD_ANYDEPTH  # left to itself, it scales colour TIFFs by another rule
        bgr = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except (cv2.error, OSError, ValueError, SyntaxError):
        bgr = None
    if bgr is None or bgr.dtype not in (np.uint8, np.uint16):
        raise _unreadable(path)
    return bgr if bgr.dtype == np.uint8 else (bgr.astype(np.uint16) >> 8).astype(np.uint8)


def write_image(path: Path, image: Pixels) -> None:
    codec = path.suffix.lower().replace(".mpo", ".jpg")
    write_atomic(path, cv2.imencode(codec, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes(), sync=False)


def _unreadable(path: Path | str, reason: str | None = None) -> FileError:
    return FileError(path, f"cannot be read as an image ({reason or 'damaged, or not one'}). Replace or remove it.")
