"""Which image formats are read, and the true cause where a file is not."""

import struct
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, TiffImagePlugin

# The first release's runs listed only these, and must resume on the images that they had. Never change it.
FIRST_RELEASE_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp")
JPEG_SUFFIXES = (".jfif", ".jpe", ".jpeg", ".jpg", ".mpo")
WRITTEN_SUFFIXES = (".bmp", *JPEG_SUFFIXES, ".png", ".tif", ".tiff", ".webp")
READ_SUFFIXES = (*WRITTEN_SUFFIXES, ".avif", ".gif", ".j2k", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm", ".qoi", ".tga")
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef")
UNREAD_FORMATS = {
    ".dcm": "DICOM",
    ".exr": "OpenEXR",
    ".heic": "HEIC",
    ".heif": "HEIF",
    ".jxl": "JPEG XL",
    ".pfm": "PFM",
} | dict.fromkeys(RAW_SUFFIXES, "camera RAW")
# By Pillow's names. It recognises more, but would run Ghostscript for one, and cannot decode others.
DECODED_FORMATS = (
    *("AVIF", "BMP", "DDS", "DIB", "GIF", "HEIF", "ICO", "JPEG", "JPEG2000", "MPO"),
    *("PCX", "PNG", "PPM", "PSD", "QOI", "SGI", "SUN", "TGA", "TIFF", "WEBP"),
)
SIGNATURES = (  # a format's name, and bytes that its files have at an offset
    ("DICOM", 128, b"DICM"),
    ("HEIC", 4, (b"ftyphei", b"ftyphev")),
    ("HEIF", 4, (b"ftypmif1", b"ftypmsf1")),
    ("JPEG XL", 0, (b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    ("OpenEXR", 0, b"v/1\x01"),
    ("PDF", 0, b"%PDF"),
    ("PFM", 0, (b"PF\n", b"Pf\n")),
    ("Radiance HDR", 0, (b"#?RADIANCE", b"#?RGBE")),
    ("SVG", 0, b"<svg"),
    ("camera RAW", 4, b"ftypcrx"),
)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TIFF_COMPRESSIONS = {34712: "JPEG 2000", 34887: "LERC", 34925: "LZMA", 50000: "ZSTD", 50001: "WebP", 50002: "JPEG XL"}
VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
)
# Matroska, FLV, MPEG program streams, raw MPEG video and ASF.
VIDEO_STARTS = (b"\x1a\x45\xdf\xa3", b"FLV\x01", b"\0\0\x01\xba", b"\0\0\x01\xb3", b"\x30\x26\xb2\x75")

DAMAGED = "cannot be read as an image (damaged, or not one). Replace it with a whole copy."
UNSCALED_SAMPLES = "has signed, 32-bit or floating-point samples. Save it with 8 or 16 unsigned bits."


def unread_format(name: str) -> str:
    return f"is in the {name} format, which Lookonce does not read. Convert it to JPEG or PNG."


def why_unreadable(file: BinaryIO, path: Path | str) -> str:
    """The cause and the fix, for a file that no library has opened or decoded."""
    file.seek(0)
    head = file.read(256)
    suffix = Path(path).suffix.lower()
    if not head:
        return "cannot be read as an image (it is empty). Replace it with a whole copy."
    if head[4:8] == b"ftyp" and (b"avif" in head[8:32] or b"avis" in head[8:32]):
        if ".avif" in Image.registered_extensions():
            return DAMAGED
        return "is in the AVIF format, which needs Pillow 11.3 or later: pip install --upgrade pillow"
    for name, offset, signature in SIGNATURES:
        if head.startswith(signature, offset):
            return unread_format(name)
    if suffix in UNREAD_FORMATS:
        return unread_format(UNREAD_FORMATS[suffix])
    if head.startswith(TIFF_STARTS):
        return _why_tiff_is_unreadable(file, head)
    if suffix in VIDEO_SUFFIXES or head.startswith(VIDEO_STARTS) or head[4:8] == b"ftyp" or head[8:12] == b"AVI ":
        return "is a video, not an image. Give its frames as images, or give it to the detect command's --source."
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "cannot be read as an image (it is a web page). Download the image itself."
    if head.startswith(b"version https://git-lfs"):
        return "cannot be read as an image (it is a Git LFS pointer). Fetch the image: git lfs pull"
    if suffix and suffix not in READ_SUFFIXES:
        return "cannot be read as an image (it is in no format that Lookonce knows). Give a JPEG or PNG file."
    return DAMAGED


def _why_tiff_is_unreadable(file: BinaryIO, head: bytes) -> str:
    is_big_tiff = b"+" in head[:4]
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(head[:16] if is_big_tiff else head[:8])
        file.seek(tags.next)
        tags.load(file)
        sample_format = max(tags.get(ExifTags.Base.SampleFormat, (1,)))  # 1 is unsigned
        bits = max(tags.get(ExifTags.Base.BitsPerSample, (1,)))
        channels = int(tags.get(ExifTags.Base.SamplesPerPixel, 1))
        compression = TIFF_COMPRESSIONS.get(tags.get(ExifTags.Base.Compression, 1))
    except (OSError, ValueError, TypeError, SyntaxError, OverflowError, struct.error):
        return DAMAGED
    if sample_format != 1 or bits > 16:
        return UNSCALED_SAMPLES
    if channels not in (1, 3, 4):
        return f"is a TIFF with {channels} channels. Save it as grey or RGB."
    if compression:
        return f"is a TIFF with {compression} compression, which could not be decoded. Save it with LZW or Deflate."
    return (
        "cannot be read as an image (a TIFF that is damaged, or of a rare kind). "
        "If another program opens it, save it there as PNG."
    )
