"""Rough forecasts of what a run's parts will take on a CPU. They only steer choices, and the clock keeps --time."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from models.dino_section import DinoSection
from utils.core.rank import process_rank
from utils.core.tiling import Framing
from utils.devices.cpu import usable_cores
from utils.labels.records import Record, image_sizes
from utils.settings.values import Duration

PROBE_SIDE, PROBE_RUNS = 768, 24  # the first runs are slow, while the threads wake
NOMINAL_FLOPS_PER_CORE = 7e10
# The shares of a plain matrix product's speed that these networks reach.
DINO_EFFICIENCY, SMALL_NETWORK_EFFICIENCY = 0.65, 0.35
SMALL_NETWORK_FLOPS_PER_PIXEL = 6e3  # of YOLOX-Nano


@dataclass(frozen=True)
class Costs:
    is_gpu: bool
    seconds: float | None  # --time
    may_measure: bool  # not in a rank, since all ranks must choose alike

    @classmethod
    def of(cls, duration: Duration | None, device: torch.device) -> "Costs":
        seconds = duration.seconds if duration else None
        return cls(device.type != "cpu", seconds, may_measure=process_rank().count == 1)

    @cached_property
    def flops(self) -> float:
        """Floating-point operations a second, in a matrix product."""
        if not self.may_measure:
            return usable_cores() * NOMINAL_FLOPS_PER_CORE
        matrix, product = torch.ones(2, PROBE_SIDE, PROBE_SIDE)
        timings = []
        for _ in range(PROBE_RUNS):
            began = time.perf_counter()
            torch.mm(matrix, matrix, out=product)
            timings.append(time.perf_counter() - began)
        # In steps of half an octave, so that a repeated command makes the same choices and finds its cache.
        return 2 ** (round(2 * math.log2(2 * PROBE_SIDE**3 / min(timings))) / 2)

    def dino_seconds(self, dino: DinoSection, records: Sequence[Record], framing: Framing) -> float:
        """To run DINOv2 once on each of these images."""
        tokens, passes = _tokens_and_passes(dino, records, framing)
        per_block = 24 * tokens * dino.width**2 + 4 * tokens**2 * dino.width  # the linear layers, and attention
        return float((per_block * passes).sum() * max(dino.blocks) / (self.flops * DINO_EFFICIENCY))

    def small_network_seconds(self, records: Sequence[Record], imgsz: int) -> float:
        """To run a network such as YOLOX-Nano once on each of these images."""
        pixels = _input_pixels(records, imgsz).sum()
        return float(pixels * SMALL_NETWORK_FLOPS_PER_PIXEL / (self.flops * SMALL_NETWORK_EFFICIENCY))

    def fits(self, seconds: float, share: float) -> bool:
        """Whether that is within this share of --time. With no --time, anything is."""
        return self.seconds is None or seconds <= share * self.seconds


def feature_bytes(dino: DinoSection, records: Sequence[Record], framing: Framing) -> float:
    """What these images take in the feature cache, at one byte a value."""
    tokens, passes = _tokens_and_passes(dino, records, framing)
    return float((tokens * passes).sum() * dino.feature_channels)


def _tokens_and_passes(dino: DinoSection, records: Sequence[Record], framing: Framing) -> tuple[np.ndarray, np.ndarray]:
    """For each image: the tokens of one of its inputs to the network, and how many inputs it makes."""
    if not framing.tile:
        return _input_pixels(records, framing.imgsz) / dino.patch**2, np.ones(len(records))
    passes = np.array([framing.passes(record.size) for record in records])
    return np.full(len(records), (framing.imgsz / dino.patch) ** 2), passes


def _input_pixels(records: Sequence[Record], imgsz: int) -> np.ndarray:
    sizes = image_sizes(records)
    return imgsz**2 * sizes.min(axis=1) / sizes.max(axis=1)
