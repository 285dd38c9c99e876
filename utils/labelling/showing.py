"""A picture as a JPEG for the page, turned and scaled to 8 bits as the model will see it."""

from pathlib import Path

import cv2
from PIL import ExifTags, Image

from utils.core.files import read_bytes
from utils.core.image_decoding import JPEG_START
from utils.core.images import read_header, read_image

LONGEST_SIDE = 8192  # phones' browsers give up on much larger images
QUALITY = 95
EXIF_MARKER = b"\xff\xe1"


def jpeg_for_page(path: Path) -> bytes:
    header = read_header(path)
    if max(header.size) <= LONGEST_SIDE and not header.cut_off and (content := read_bytes(path)).startswith(JPEG_START):
        return _with_orientation(content, header.orientation)
    pixels = read_image(path, header.size, min(max(header.size), LONGEST_SIDE))
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()


def _with_orientation(jpeg: bytes, orientation: int) -> bytes:
    """Decoding a phone's photo would take longer than all else. A browser turns it by its first EXIF block: ours."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    block = exif.tobytes()
    return JPEG_START + EXIF_MARKER + (len(block) + 2).to_bytes(2, "big") + block + jpeg[len(JPEG_START) :]
