"""Open and decode an image's bytes with Pillow, OpenCV or tifffile, and turn the samples upright."""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from utils.core.files import FileError, OverLimit
from utils.core.image_formats import DECODED_FORMATS, RAW_SUFFIXES, unread_format, why_unreadable
from utils.core.input_spec import Samples
from utils.core.tiff import first_page, is_plain, page_samples

MAX_PIXELS = 178_956_970  # Pillow's own limit
MAX_TIFF_BYTES = 8 * MAX_PIXELS  # decoded: as much as four bands of 16 bits take
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
MAX_EXIF_BYTES = 70_000  # a JPEG's limit, with room for what follows it in a PNG
PILLOW_COMPRESSIONS = ("lzma", "webp", "zstd")  # of TIFFs; OpenCV's wheels are built without them
# What the many parsers raise for a damaged file.
PILLOW_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    OverflowError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    AttributeError,
    ZeroDivisionError,
    struct.error,
)
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # cv2.flip's, by EXIF orientation, once the sides are swapped


class Opened(NamedTuple):
    """An image that is not yet decoded. Headers and pixels both go by this, so they agree on which way is up."""

    image: Any  # Pillow's, or a page of tifffile's
    size: tuple[int, int]  # upright
    orientation: int  # EXIF's, where the decoder leaves the turning to us
    is_deep: bool = False  # whether its samples are other than 8 bits or fewer, unsigned


@contextmanager
def explaining_failure(file: BinaryIO, path: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise OverLimit(path, f"has over {MAX_PIXELS:,} pixels. Cut it into parts.") from None
    except (*PILLOW_ERRORS, cv2.error):
        raise FileError(path, why_unreadable(file, path)) from None


def open_image(file: BinaryIO, path: Path | str) -> Opened:
    file.seek(0)
    head = file.read(32)
    opened = _open_tiff(file, path) if head[:4] in TiffImagePlugin.PREFIXES else _open_other(file, path, head)
    if opened.size[0] * opened.size[1] > MAX_PIXELS:  # a program that calls us may have lifted Pillow's limit
        raise Image.DecompressionBombError
    return opened


def _open_other(file: BinaryIO, path: Path | str, head: bytes) -> Opened:
    image = Image.open(file)
    if image.format not in DECODED_FORMATS:
        raise FileError(path, unread_format(str(image.format)))
    exif_block = image.info.get("exif", b"")
    if image.format == "PNG" and not exif_block:
        exif_block = _trailing_exif(file)
    orientation = _orientation(exif_block)
    # Pillow opens deep colour as 8-bit RGB. A PNG states its bits, and a PPM's decoder is given its greatest value.
    is_deep_png = image.format == "PNG" and head[24] == 16
    is_deep_ppm = image.format == "PPM" and image.tile[0][0] == "ppm" and image.tile[0][3][-1] > 255  # type: ignore[index,operator]
    is_deep = _has_deep_mode(image) or is_deep_png or is_deep_ppm
    return Opened(image, upright_size(image.size, orientation), orientation, is_deep)


def _open_tiff(file: BinaryIO, path: Path | str) -> Opened:
    if str(path).lower().endswith(RAW_SUFFIXES):  # the TIFF in it is only a preview
        raise FileError(path, unread_format("camera RAW"))
    with suppress(*PILLOW_ERRORS):
        image = Image.open(file)
        if isinstance(image, TiffImagePlugin.TiffImageFile) and is_plain(image):
            # Pillow and OpenCV turn a TIFF's pixels themselves, but older Pillows do not turn its size.
            tags, names = image.tag_v2, ExifTags.Base
            stored_size = tags[names.ImageWidth], tags[names.ImageLength]
            return Opened(image, upright_size(stored_size, tags.get(names.Orientation, 1)), 1)
    page = first_page(file, path)
    if page.nbytes > MAX_TIFF_BYTES:
        raise OverLimit(path, f"has over {MAX_TIFF_BYTES:,} bytes of samples. Cut it into parts, or drop some bands.")
    if not page.nbytes:
        raise ValueError("it has no samples")
    orientation = int(page.tags.valueof("Orientation", 1))
    size = upright_size((page.imagewidth, page.imagelength), orientation)
    return Opened(page, size, orientation, page.dtype != np.uint8)


def upright_size(stored: tuple[int, int], orientation: int) -> tuple[int, int]:
    return stored[::-1] if orientation in (5, 6, 7, 8) else stored


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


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
    path: Path | str, content: bytes, mode: int = cv2.IMREAD_COLOR, expected_size: tuple[int, int] | None = None
) -> Samples:
    """-> grey, RGB or a TIFF's bands, at the depth that they are stored with."""
    if content.startswith(JPEG_START) and not content.endswith(JPEG_END):
        content += JPEG_END  # with it, the decoder keeps the part that is there
    file = io.BytesIO(content)
    with explaining_failure(file, path):
        image, size, orientation, is_deep = open_image(file, path)
        if expected_size and size != tuple(expected_size):
            raise FileError(
                path,
                f"was {expected_size[0]}x{expected_size[1]} when it was first read, but is {size[0]}x{size[1]}, "
                "so its boxes do not fit. Put the first image back, or start again with this one.",
            )
        if isinstance(image, Image.Image):
            samples = _decode_with_opencv(image, content, mode | (cv2.IMREAD_ANYDEPTH if is_deep else 0))
        else:
            samples = page_samples(image)
        samples = turn_upright(_decode_with_pillow(image) if samples is None else samples, orientation)
    if mode == cv2.IMREAD_COLOR and samples.shape[1::-1] != size:
        raise FileError(path, "states another size or rotation than its pixels have. Save it again, as JPEG or PNG.")
    return samples


def _decode_with_opencv(image: Image.Image, content: bytes, mode: int) -> Samples | None:
    """None for a file that is left to Pillow."""
    if image.format != "TIFF":
        mode |= cv2.IMREAD_IGNORE_ORIENTATION
    elif image.mode == "RGBA" or image.info.get("compression") in PILLOW_COMPRESSIONS:
        return None  # OpenCV would darken a TIFF by its alpha, and no other format
    if _has_deep_mode(image):
        mode &= ~cv2.IMREAD_COLOR  # one band is a third of the work
    try:
        decoded = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error:
        return None
    return decoded if decoded is None or decoded.ndim == 2 else cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)


def pillow_samples(image: Image.Image) -> Samples:
    """An image that Pillow has opened, by the rules that its file would be read by."""
    file = getattr(image, "fp", None)
    if file and not file.closed and image.format in ("PNG", "PPM", "TIFF") and getattr(image, "tile", None):
        file.seek(0)  # it is not yet decoded, so not edited, and Pillow would drop the low bits of deep colour
        content = file.read()
        opened = open_image(io.BytesIO(content), "the PIL image")
        if opened.is_deep and not image.tell():
            return decode_upright("the PIL image", content)
    samples = _decode_with_pillow(image)  # first, since a PNG's EXIF may follow its pixels
    return turn_upright(samples, 1 if image.format == "TIFF" else _orientation(image.info.get("exif", b"")))


def _decode_with_pillow(image: Image.Image) -> Samples:
    """With no EXIF rotation applied."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return np.asarray(image).astype(np.uint16)
    return np.asarray(image if _has_deep_mode(image) else image.convert("RGB"))


def turn_upright(samples: Samples, orientation: int) -> Samples:
    if orientation != 1 and samples.dtype not in (np.uint8, np.uint16):
        samples = samples.astype(np.float32)  # OpenCV does not turn every type
    if orientation in (5, 6, 7, 8):
        samples = cv2.transpose(samples)
    return cv2.flip(samples, FLIP_CODES[orientation]) if orientation in FLIP_CODES else samples
