"""How large an image is when the network sees it: scaled to one long side, or to a scale at which it is cut up."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.input_spec import OWN_RANGE, InputSpec
from utils.errors import InputError

MOST_ENLARGED = 4


class Framing(NamedTuple):
    """How an image is fitted to the network: brought to 8 bits, and scaled whole or cut into tiles."""

    imgsz: int
    tile: int = 0  # pixels of the original that become `imgsz`; 0 takes the whole image
    overlap: float = 0.2
    input_spec: InputSpec = OWN_RANGE
    detail: int = 1  # a second look keeps up to so many times the network's side, where the image has the pixels

    @classmethod
    def of(cls, imgsz: int, side: int, overlap: float, input_spec: InputSpec = OWN_RANGE) -> Framing:
        """With a check of the tile's side."""
        if 0 < side * MOST_ENLARGED < imgsz:
            raise InputError(
                f"--tile {side} is a tile's side in pixels, and too small for --imgsz {imgsz}. "
                f"Use {imgsz // MOST_ENLARGED} or more, or --tile alone."
            )
        return cls(imgsz, side, overlap, input_spec)

    def long_side(self, size: tuple[int, int]) -> int:
        """What an image of this size is scaled to."""
        side = max(round(max(size) * self.imgsz / self.tile), 1) if self.tile else self.imgsz
        return min(max(side, *size), self.detail * side)

    def passes(self, size: tuple[int, int]) -> int:
        """How many forward passes an image of this size takes."""
        tile_count = len(tile_windows(size, self.tile, self.overlap)) if self.tile else 1
        return 1 if tile_count == 1 else tile_count + 1  # the whole image too


def tile_windows(size: tuple[int, int], side: int, overlap: float) -> NDArray[np.int64]:
    """(T, 4) xyxy windows of one size that cover an image evenly, and overlap by at least that share."""
    step = side * (1 - overlap)

    def starts(length: int) -> NDArray[np.floating]:
        last_start = max(length - side, 0)
        return np.linspace(0, last_start, math.ceil(last_start / step) + 1).round()

    lefts, tops = starts(size[0]), starts(size[1])
    corners = np.stack(np.meshgrid(lefts, tops), -1).reshape(-1, 2).astype(np.int64)
    return np.hstack([corners, np.minimum(corners + side, size)])
