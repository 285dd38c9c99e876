"""A model's channels and the range of their values: how samples of over 8 bits become the 8 that it sees."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.logs import warn

Pixels = NDArray[np.uint8]
Samples = NDArray[Any]  # as they are stored, of any depth: (H, W) or (H, W, bands)
Range = tuple[float, float]  # the values that become black and white

MEASURED_SIDE = 512  # a larger image's range is measured on a grid of its pixels
NO_DATA = (0, 65535, -9999, -32768, 32767)  # what borders and masked areas are filled with
NOT_A_VALUE = 2.0**100  # from here on, as with NaN, a float marks missing data too
ODD_IMAGES = 0.02  # the share of a set, at each end, that may lie far outside its range
LEAST_CONTRAST = 0.1  # the share of a set's range that a typical image must span


class InputSpec(NamedTuple):
    """8-bit images are taken as they are. All others are deep."""

    channels: int = 3
    dtype: str = "uint8"  # of the samples that the model was trained on
    value_range: Range | None = None  # of deep images. With none, each is scaled by its own.

    def pixels(self, samples: Samples) -> Pixels:
        """-> (H, W, channels)."""
        bands = _bands(samples, self.channels)
        if bands.dtype != np.uint8:
            bands = _to_eight_bits(bands, self.range_for(bands) or _nominal(own_range(bands)))
            if self.is_measured and (bands.max() == 0 or bands.min() == 255):
                _warn_of_blank(self)
        return np.ascontiguousarray(bands if bands.shape[2] > 1 else bands.repeat(self.channels, axis=2))

    def range_for(self, samples: Samples) -> Range | None:
        """None where only the samples themselves can tell."""
        if self.value_range and samples.dtype.name == self.dtype:
            return self.value_range
        if samples.dtype.kind == "f" and 0 <= samples.min() <= samples.max() <= 1.001:
            return self.value_range if self.value_range and self.dtype.startswith("float") else (0, 1)
        return self.value_range if self.is_measured else None

    @property
    def is_measured(self) -> bool:
        """Whether the range says more than the samples' type does."""
        return self.value_range is not None and self != FULL_SIXTEEN_BITS

    def __str__(self) -> str:
        if self.value_range is None:
            return "each is scaled to 8 bits by its own range"
        return "{:g} is black and {:g} is white".format(*self.value_range)


OWN_RANGE = InputSpec()
FULL_SIXTEEN_BITS = InputSpec(dtype="uint16", value_range=(0, 65536))


def spec_of_ranges(dtype: str, ranges: Sequence[Range]) -> InputSpec:
    """One range for a set of images, so that a brightness means the same in all of them."""
    lows, highs = np.array(ranges).T
    low, high = np.quantile(lows, ODD_IMAGES, method="lower"), np.quantile(highs, 1 - ODD_IMAGES, method="higher")
    low, high = _widened((low, high), np.array(ranges))
    if np.quantile(highs - lows, 0.75) < LEAST_CONTRAST * (high - low):  # as where a thermal camera's level drifts
        return InputSpec(dtype=dtype)
    return InputSpec(dtype=dtype, value_range=_nominal((low, high)))


def own_range(samples: Samples) -> Range:
    """The least and the greatest value, but for stuck pixels and for what marks missing data."""
    step = math.ceil(max(samples.shape[:2]) / MEASURED_SIDE)
    values = _bands(samples, 3)[::step, ::step].astype(np.float64)
    if samples.dtype == np.uint16 and values.any() and not (values % 257).any():  # 8 bits, stored as 16
        return 0, 65535
    values = np.nan_to_num(values, nan=NOT_A_VALUE).clip(-NOT_A_VALUE, NOT_A_VALUE).astype(np.float32)
    smooth = cv2.medianBlur(values, 3)
    smooth = smooth[np.abs(smooth) < NOT_A_VALUE]
    if not smooth.size:
        return 0, 0
    data = smooth[~np.isin(smooth, NO_DATA)]
    if data.size > smooth.size / 4 and data.min() < data.max():  # otherwise those values are the picture
        smooth = data
    if smooth.min() == smooth.max():  # all that there is to see is single pixels
        smooth = values[np.abs(values) < NOT_A_VALUE]
    return _widened((smooth.min(), smooth.max()), values)


@cache  # once, and not for each frame
def _warn_of_blank(spec: InputSpec) -> None:
    warn(f"an image is blank to this model, for which {spec}. If it is from another kind of camera, train on those.")


def _bands(samples: Samples, count: int) -> Samples:
    """Further bands are dropped. Fewer are grey, with or without alpha."""
    bands = np.atleast_3d(samples)
    return bands[..., : count if bands.shape[2] >= count else 1]


def _widened(core: Range, values: Samples) -> Range:
    """To take in the values that lie near it."""
    low, high = core
    margin = (high - low) / 2
    near = values[(values >= low - margin) & (values <= high + margin)]
    return float(near.min()), float(near.max())


def _nominal(measured: Range) -> Range:
    """Values that span half of 0 to a power of two, such as a 12-bit photo's, keep that scale and so their exposure."""
    low, high = measured
    full_scale = 2.0 ** math.ceil(math.log2(high)) if high > 0 else 1.0
    if low == high or (low >= 0 and high - low >= full_scale / 2):
        return 0, full_scale
    return low, high


def _to_eight_bits(samples: Samples, value_range: Range) -> Pixels:
    low, high = value_range
    levels = samples.clip(np.float32(low), np.float32(high)).astype(np.float32, copy=False)
    levels -= low
    levels *= 256 / (high - low)
    return np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).astype(np.uint8)
