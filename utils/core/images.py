"""Read, scale and write images, for every command. An image is upright RGB uint8, (height, width, 3)."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from utils.core.files import FileError, read_bytes, write_atomic
from utils.core.image_decoding import (
    JPEG_END,
    JPEG_START,
    PILLOW_ERRORS,
    decode_upright,
    explaining_failure,
    open_image,
)
from utils.core.image_formats import JPEG_SUFFIXES, READ_SUFFIXES, UNREAD_FORMATS
from utils.core.input_spec import OWN_RANGE, InputSpec, Pixels, Samples
from utils.errors import LookonceError

IMAGE_SUFFIXES = (*READ_SUFFIXES, *UNREAD_FORMATS)  # the unread are listed so that a message can name their format
PAD_VALUE = 114
HEAD_BYTES, TAIL_BYTES = 16_384, 2048
JPEG_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


class Header(NamedTuple):
    size: tuple[int, int]  # upright width and height
    orientation: int  # EXIF's: 1 is stored upright, and 5 to 8 are stored with their sides swapped
    cut_off: bool  # a JPEG that ends early: what is missing decodes as grey
    sample: int  # a 64-bit hash of the file's length and both its ends; checkpoints store it, so it must never change
    is_deep: bool = False  # whether its samples have over 8 bits


def is_animated(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return bool(getattr(image, "is_animated", False))
    except (*PILLOW_ERRORS, Image.DecompressionBombError):
        return False  # reading it as an image says what is wrong


def read_header(path: Path | str) -> Header:
    """What the two ends of a file tell. It is decoded only where they give cause for doubt."""
    try:
        with open(path, "rb") as file, explaining_failure(file, path):
            return _read_header(file, path)
    except (OSError, ValueError) as error:
        if os.path.isdir(path):
            raise FileError(path, "is a folder, not an image. Give the image files that it holds.") from None
        reason = getattr(error, "strerror", error)
        raise FileError(path, f"cannot be read as an image ({reason}). Check the path and its permissions.") from None


def _read_header(file: BinaryIO, path: Path | str) -> Header:
    length = os.fstat(file.fileno()).st_size
    head = file.read(HEAD_BYTES)
    file.seek(max(length - TAIL_BYTES, 0))
    tail = file.read()
    image, size, orientation, is_deep = open_image(file, path)
    cut_off = _is_cut_jpeg(file, head, tail)
    if cut_off or not (head.startswith(JPEG_START) or _is_whole(image, head, tail, length)):
        read_samples(path)
    orientation = orientation if isinstance(image, Image.Image) else 1  # any reader turns a TIFF
    sample = hashlib.sha1(b"%d " % length + head + tail, usedforsecurity=False).digest()
    return Header(size, orientation, cut_off, int.from_bytes(sample[:8], "little"), is_deep)


def header_of_bytes(content: bytes, name: str) -> tuple[tuple[int, int], bool]:
    """The upright size, and whether it is a JPEG that is cut off. Nothing is decoded."""
    file = io.BytesIO(content)
    with explaining_failure(file, name):
        return open_image(file, name).size, _is_cut_jpeg(file, content, content)


def _is_cut_jpeg(opened: BinaryIO, head: bytes, tail: bytes) -> bool:
    """Phones append data after the end, and a thumbnail has an end of its own. Pillow has read up to the pixels."""
    return head.startswith(JPEG_START) and not tail.endswith(JPEG_END) and JPEG_END not in opened.read()


def _is_whole(image: Any, head: bytes, tail: bytes, length: int) -> bool:
    if not isinstance(image, Image.Image):  # a page of tifffile's
        return max(map(sum, zip(image.dataoffsets, image.databytecounts, strict=True))) <= length
    if image.format == "PNG":
        return b"IEND" in tail
    if image.format == "AVIF":
        end = 0  # it is a row of boxes, each of which begins with its length
        while end + 4 <= len(head) and (box_length := int.from_bytes(head[end : end + 4], "big")):
            end += box_length
        return end == length and b"mdat" in head
    if image.format == "TIFF":
        tags, names = getattr(image, "tag_v2", {}), ExifTags.Base
        starts = tags.get(names.StripOffsets) or tags.get(names.TileOffsets, ())
        counts = tags.get(names.StripByteCounts) or tags.get(names.TileByteCounts, ())
        return all(start + count <= length for start, count in zip(starts, counts, strict=False))
    stated = {"BMP": head[2:6], "WEBP": head[4:8]}.get(image.format or "", b"")
    return 0 < int.from_bytes(stated, "little") <= length


def fitted_size(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    ratio = long_side / max(size)
    return max(round(size[0] * ratio), 1), max(round(size[1] * ratio), 1)


def read_image(
    path: Path | str, size: tuple[int, int] | None = None, long_side: int | None = None, spec: InputSpec = OWN_RANGE
) -> Pixels:
    """Decode a file, and refuse it if it no longer has the `size` that its boxes are for.

    Given that and a `long_side`, also scale it to that. `spec` is the model's that sees it.
    """
    content, mode = read_bytes(path), cv2.IMREAD_COLOR
    if size and long_side and content.startswith(JPEG_START):
        # A JPEG decodes faster at a fraction of its size. A side that does not divide is rounded up, which
        # would shift the boxes, so that is allowed only where the shift stays under half a final pixel.
        for factor, reduced in JPEG_REDUCTIONS.items():
            exact = size[0] % factor == size[1] % factor == 0
            if max(size) >= long_side * factor * (1 if exact else 2):
                mode = reduced
                break
    image = spec.pixels(decode_upright(path, content, mode, size))
    return scale_image(image, size, long_side) if size and long_side else image


def read_samples(path: Path | str) -> Samples:
    """Upright, but at the depth and with the bands that they are stored with."""
    return decode_upright(path, read_bytes(path))


def decode_image(content: bytes, name: Path | str, spec: InputSpec = OWN_RANGE) -> Pixels:
    """`name` is only for messages."""
    return spec.pixels(decode_upright(name, content))


def scale_image(image: cv2.typing.MatLike, size: tuple[int, int], long_side: int) -> Pixels:
    """`size` is the original's, of which `image` may be a reduced copy."""
    fitted = fitted_size(size, long_side)
    if image.shape[1::-1] != fitted:
        shrinks = max(image.shape[:2]) > long_side
        image = cv2.resize(image, fitted, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return np.asarray(image, np.uint8)


def read_thumbnail(path: Path, size: tuple[int, int], side: int) -> Pixels:
    """A (side, side) grey thumbnail of the whole image, at the least cost."""
    content = read_bytes(path)
    factor = next((factor for factor in JPEG_REDUCTIONS if min(size) >= 2 * side * factor), 1)
    reduces = factor > 1 and content.startswith(JPEG_START)
    samples = decode_upright(path, content, JPEG_REDUCTIONS[factor] if reduces else cv2.IMREAD_COLOR)
    grey = cv2.cvtColor(OWN_RANGE.pixels(samples), cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def write_image(path: Path, image: Samples) -> None:
    """RGB or grey. PNG and TIFF keep 16 bits."""
    suffix = path.suffix.lower()
    codec = ".jpg" if suffix in JPEG_SUFFIXES else suffix
    try:
        is_encoded, content = cv2.imencode(codec, cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image)
    except cv2.error:
        is_encoded = False
    if not is_encoded:
        height, width = image.shape[:2]
        raise LookonceError(f"{path}: OpenCV cannot encode a {width}x{height} image as {suffix}. Use PNG.")
    write_atomic(path, content.tobytes(), sync=False)
