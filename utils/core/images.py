"""The one image decoder, for train, val and detect. An image is upright RGB uint8, (height, width, 3)."""

import hashlib
import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from utils.core.files import FileError, OverLimit, read_bytes, write_atomic
from utils.core.image_formats import (
    DECODED_FORMATS,
    JPEG_SUFFIXES,
    RAW_SUFFIXES,
    READ_SUFFIXES,
    UNREAD_FORMATS,
    UNSCALED_SAMPLES,
    unread_format,
    why_unreadable,
)
from utils.errors import LookonceError

Pixels = NDArray[np.uint8]

IMAGE_SUFFIXES = (*READ_SUFFIXES, *UNREAD_FORMATS)  # the unread are listed so that a message can name their format
PAD_VALUE = 114
SIXTEEN_BIT_RULE = "divide by 256"  # the same for every image, so that a brightness means the same in all of them
MAX_PIXELS = 178_956_970  # Pillow's own limit
HEAD_BYTES, TAIL_BYTES = 16_384, 2048
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
JPEG_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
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


def is_animated(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return bool(getattr(image, "is_animated", False))
    except (*PILLOW_ERRORS, Image.DecompressionBombError):
        return False  # reading it as an image says what is wrong


def read_header(path: Path | str) -> Header:
    """What the two ends of a file tell. It is decoded only where they give cause for doubt."""
    try:
        with open(path, "rb") as file, _explaining_failure(file, path):
            return _read_header(file, path)
    except (OSError, ValueError) as error:
        if os.path.isdir(path):
            raise FileError(path, "is a folder, not an image. Give the image files that it holds.") from None
        reason = getattr(error, "strerror", error)
        raise FileError(path, f"cannot be read as an image ({reason}). Check the path and its permissions.") from None


@contextmanager
def _explaining_failure(file: BinaryIO, path: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise OverLimit(path, f"has over {MAX_PIXELS:,} pixels. Cut it into parts.") from None
    except (*PILLOW_ERRORS, cv2.error):
        raise FileError(path, why_unreadable(file, path)) from None


def _open(file: BinaryIO, path: Path | str) -> tuple[Image.Image, tuple[int, int], int]:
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


def _read_header(file: BinaryIO, path: Path | str) -> Header:
    length = os.fstat(file.fileno()).st_size
    head = file.read(HEAD_BYTES)
    file.seek(max(length - TAIL_BYTES, 0))
    tail = file.read()
    image, size, orientation = _open(file, path)
    cut_off = False
    if head.startswith(JPEG_START):
        # Phones append data after the end, and a thumbnail has an end of its own. Pillow stopped where pixels begin.
        cut_off = not tail.endswith(JPEG_END) and JPEG_END not in file.read()
    if cut_off or not (head.startswith(JPEG_START) or _is_whole(image, head, tail, length)):
        read_image(path)
    sample = hashlib.sha1(b"%d " % length + head + tail, usedforsecurity=False).digest()
    return Header(size, orientation, cut_off, int.from_bytes(sample[:8], "little"))


def _is_whole(image: Image.Image, head: bytes, tail: bytes, length: int) -> bool:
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


def _orientation(exif_block: bytes) -> int:
    """Not by Image.getexif(): that decodes a whole PNG, and also heeds XMP, which most programs do not."""
    if not exif_block:
        return 1
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # a damaged block is passed over, as OpenCV does
        exif.load(exif_block)
    value = exif.get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def fitted_size(size: tuple[int, int], long_side: int) -> tuple[int, int]:
    ratio = long_side / max(size)
    return max(round(size[0] * ratio), 1), max(round(size[1] * ratio), 1)


def read_image(path: Path | str, size: tuple[int, int] | None = None, long_side: int | None = None) -> Pixels:
    """Decode a file. Given its `size` and a `long_side`, also scale it to that."""
    return decode_image(read_bytes(path), path, size, long_side)


def read_unchanged(path: Path | str, size: tuple[int, int], long_side: int | None = None) -> Pixels:
    """As read_image, for a file whose boxes hold only as long as it has the `size` that it had."""
    return decode_image(read_bytes(path), path, size, long_side, check_size=True)


def decode_image(
    content: bytes,
    path: Path | str,
    size: tuple[int, int] | None = None,
    long_side: int | None = None,
    check_size: bool = False,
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
    bgr = _decode(path, content, mode, size if check_size else None)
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
    factor = next((factor for factor in JPEG_REDUCTIONS if min(size) >= 2 * side * factor), 1)
    reduces = factor > 1 and content.startswith(JPEG_START)
    bgr = _decode(path, content, JPEG_REDUCTIONS[factor] if reduces else cv2.IMREAD_COLOR)
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    return np.asarray(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def has_sixteen_bits(path: Path) -> bool:
    stored = cv2.imdecode(np.frombuffer(read_bytes(path), np.uint8), cv2.IMREAD_ANYDEPTH)
    return stored is not None and stored.dtype == np.uint16


def _decode(
    path: Path | str, content: bytes, mode: int, expected_size: tuple[int, int] | None = None
) -> cv2.typing.MatLike:
    """-> upright BGR uint8."""
    if content.startswith(JPEG_START) and not content.endswith(JPEG_END):
        content += JPEG_END  # with it, the decoder keeps the part that is there
    file = io.BytesIO(content)
    with _explaining_failure(file, path):
        image, size, orientation = _open(file, path)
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


def write_image(path: Path, image: Pixels) -> None:
    suffix = path.suffix.lower()
    codec = ".jpg" if suffix in JPEG_SUFFIXES else suffix
    try:
        is_encoded, content = cv2.imencode(codec, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    except cv2.error:
        is_encoded = False
    if not is_encoded:
        height, width = image.shape[:2]
        raise LookonceError(f"{path}: OpenCV cannot encode a {width}x{height} image as {suffix}. Use PNG.")
    write_atomic(path, content.tobytes(), sync=False)
