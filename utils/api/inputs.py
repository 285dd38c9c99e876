"""Paths, arrays, PIL images and tensors, each as one kind of picture."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from utils.errors import InputError
from utils.files import typed_path
from utils.images import Pixels, image_size, read_image, scale_image
from utils.inference.urls import fetch_image, is_url, url_stem

KINDS = "Give a path, a URL, a PIL image, or an RGB array or tensor: (H, W, 3), (3, H, W) or (H, W)."


class Picture:
    """A file is decoded at the size that is needed, when it is needed."""

    def __init__(self, source: Any) -> None:
        self.path: Path | None = None
        self._pixels: Pixels | None = None
        if isinstance(source, str) and is_url(source):
            source, self.path = fetch_image(source), Path(url_stem(source))
        if isinstance(source, str | PathLike):
            self.path = typed_path(fspath(source))
            self.size = image_size(self.path)
            return
        if isinstance(source, Image.Image):
            self.path = Path(name) if (name := getattr(source, "filename", "")) else None
            source = ImageOps.exif_transpose(source)
            source = np.asarray(source if source.mode.startswith("I;16") else source.convert("RGB"))
        self._pixels = _rgb(source)
        self.size = self._pixels.shape[1], self._pixels.shape[0]

    def pixels(self) -> Pixels:
        assert self._pixels is not None or self.path
        return read_image(str(self.path)) if self._pixels is None else self._pixels

    def scaled(self, long_side: int) -> Pixels:
        if self._pixels is None:
            return read_image(str(self.path), self.size, long_side)
        return scale_image(self._pixels, self.size, long_side)


def is_batch(source: Any) -> bool:
    return isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4


def _rgb(source: Any) -> Pixels:
    """A copy, since a camera's buffer may be overwritten before the result is drawn."""
    if hasattr(source, "detach"):  # a tensor, told without importing torch
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    if not isinstance(source, np.ndarray):
        raise InputError(f"a {type(source).__name__} is not an image. {KINDS}")
    array = source[..., None] if source.ndim == 2 else source
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise InputError(f"an array of shape {source.shape} is not an image. {KINDS}")
    if array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1.001:
        array = (array * 255).round()
    elif array.dtype.kind == "u" and array.itemsize == 2:
        array = array >> 8
    elif array.dtype != np.uint8:
        raise InputError(
            f"an image of {array.dtype} from {array.min()} to {array.max()} has no known scale. "
            "Give uint8, uint16, or floats from 0 to 1, with no mean taken off."
        )
    return np.array(np.broadcast_to(array[..., :3], (*array.shape[:2], 3)), np.uint8, order="C")
