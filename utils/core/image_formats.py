"""Which image formats are read, and the true cause where a file is not."""

from pathlib import Path
from typing import BinaryIO

from PIL import Image

# A file with another suffix is taken for a data set's image only where labels point to it.
COMMON_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp")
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
VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
)

DAMAGED = "cannot be read as an image (damaged, or not one). Replace it with a whole copy."
UNKNOWN = "cannot be read as an image (it is in no format that Lookonce knows). Give a JPEG or PNG file."


def unread_format(name: str) -> str:
    return f"is in the {name} format, which Lookonce does not read. Convert it to JPEG or PNG."


def why_unreadable(file: BinaryIO, path: Path | str) -> str:
    """The cause and the fix, for a file that no library has opened or decoded."""
    file.seek(0)
    head = file.read(256)
    suffix = Path(path).suffix.lower()
    if not head:
        return "cannot be read as an image (it is empty). Replace it with a whole copy."
    if name := UNREAD_FORMATS.get(suffix):
        return unread_format(name)
    if suffix == ".avif" and suffix not in Image.registered_extensions():
        return "is in the AVIF format, which needs Pillow 11.3 or later: pip install --upgrade pillow"
    if suffix in VIDEO_SUFFIXES:
        return "is a video, not an image. Give its frames as images, or give it to the detect command's --source."
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "cannot be read as an image (it is a web page). Download the image itself."
    if head.startswith(b"version https://git-lfs"):
        return "cannot be read as an image (it is a Git LFS pointer). Fetch the image: git lfs pull"
    return UNKNOWN if suffix and suffix not in READ_SUFFIXES else DAMAGED
