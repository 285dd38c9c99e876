"""TIFFs of over 8 bits, or with bands that are no colours. Pillow and OpenCV refuse or misread many of those."""

import logging
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from utils.core.files import FileError
from utils.core.input_spec import Samples

INSTALL = "pip install tifffile imagecodecs"

for library in ("PIL.TiffImagePlugin", "tifffile"):  # they log what they raise, and one message is enough
    logging.getLogger(library).addHandler(logging.NullHandler())


def is_plain(image: Image.Image) -> bool:
    """Whether Pillow's mode holds all of a TIFF's samples as they are."""
    tags, names = getattr(image, "tag_v2", {}), ExifTags.Base
    is_unsigned = max(tags.get(names.SampleFormat, (1,))) == 1
    has_all_bands = tags.get(names.SamplesPerPixel, 1) == len(image.getbands())
    return is_unsigned and has_all_bands and max(tags.get(names.BitsPerSample, (1,))) <= 8


def first_page(file: BinaryIO, path: Path | str) -> Any:
    """Not yet decoded."""
    try:
        import imagecodecs  # noqa: F401 - tifffile needs it for most compressions
        import tifffile
    except ImportError:
        raise FileError(path, f"is a TIFF that is not plain 8-bit, which needs two more packages: {INSTALL}") from None
    file.seek(0)
    return tifffile.TiffFile(file, name="image.tif").pages.first


def page_samples(page: Any) -> Samples:
    """-> (H, W, up to 4 bands), as stored. Of a volume, the first slice."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, H, W, interleaved bands)
    samples = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)[..., :4]
    kind = page.photometric.name
    if kind == "PALETTE":
        return (page.colormap.T >> 8).astype(np.uint8)[samples[..., 0]]
    if kind in ("MINISWHITE", "SEPARATED") and samples.dtype.kind == "u":  # these count ink, not light
        white = 2**page.bitspersample - 1
        light = white - samples
        return (light[..., :3] * (light[..., 3:4] / white)).astype(light.dtype) if light.shape[2] > 3 else light
    is_decoded_to_rgb = kind == "YCBCR" and "JPEG" in page.compression.name
    if samples.dtype.kind not in "uif" or not (kind in ("MINISBLACK", "RGB") or is_decoded_to_rgb):
        raise ValueError(f"{kind} samples of {samples.dtype}")
    return samples


def was_left_out(path: str) -> bool:
    """Whether a readable image is a TIFF that runs before checkpoint format 6 did not read. They resume without it."""
    if not path.lower().endswith((".tif", ".tiff")):
        return False
    try:
        with Image.open(path) as image:
            return image.format == "TIFF" and image.mode in ("F", "I")
    except (OSError, ValueError):
        return True
