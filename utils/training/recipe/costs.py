"""Rough forecasts of what a run's parts will take. They only steer choices, and the clock keeps --time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from models.definition import Definition
from models.detector import DetectionModel
from models.dino import Block
from models.dino_section import DinoSection
from utils.core.rank import process_rank
from utils.core.tiling import Framing
from utils.datasets.labels.records import Record, image_sizes
from utils.devices.cpu import usable_cores
from utils.devices.precision import autocast, device_precisions
from utils.inference.letterbox import round_up
from utils.settings.schema import TrainSettings
from utils.torch_utils import time_sync

PROBE_TOKENS, PROBE_WIDTH, PROBE_SIDE, GPU_PROBE_INPUTS = 768, 384, 384, 8
PROBE_RUNS = 5  # the first runs are slow, while the threads wake
# Where nothing may be measured. A pixel costs YOLOX-Nano as much time as so many of a transformer's operations.
NOMINAL_FLOPS_PER_CORE, NOMINAL_GPU_FLOPS, NOMINAL_FLOPS_PER_PIXEL = 5e10, 1e13, 1.1e4


@dataclass(frozen=True)
class Costs:
    device: torch.device
    seconds: float | None  # --time
    precision: str = "auto"
    # Not in a rank, since all must choose alike, nor on a launcher's GPU, where it would leave a context.
    may_measure: bool = True
    _pixel_seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: TrainSettings, device: torch.device, is_launcher: bool) -> "Costs":
        may_measure = process_rank().count == 1 and not (is_launcher and device.type == "cuda")
        return cls(device, settings.time.seconds if settings.time else None, settings.precision, may_measure)

    @property
    def is_gpu(self) -> bool:
        return self.device.type != "cpu"

    @cached_property
    def flops(self) -> float:
        """Floating-point operations a second in one of DINOv2's blocks."""
        if not self.may_measure:
            return NOMINAL_GPU_FLOPS if self.is_gpu else usable_cores() * NOMINAL_FLOPS_PER_CORE
        seconds = self._time(lambda: Block(PROBE_WIDTH), (PROBE_TOKENS, PROBE_WIDTH))
        return _block_flops(PROBE_TOKENS, PROBE_WIDTH) / seconds

    def pixel_seconds(self, definition: Definition) -> float:
        """What this network's forward pass takes for each pixel of its input."""
        if not self.may_measure:
            return NOMINAL_FLOPS_PER_PIXEL / self.flops
        if repr(definition) not in self._pixel_seconds:
            side = round_up(PROBE_SIDE, definition.stride)
            seconds = self._time(lambda: DetectionModel(definition, ["object"]).folded(), (3, side, side))
            self._pixel_seconds[repr(definition)] = seconds / side**2
        return self._pixel_seconds[repr(definition)]

    def _time(self, build: Callable[[], nn.Module], input_shape: tuple[int, ...]) -> float:
        """The seconds that a network takes for one input, on this device and in the run's precision."""
        precision = device_precisions(self.device)[0] if self.precision == "auto" else self.precision
        with torch.random.fork_rng([]):
            network = build().to(self.device)
        inputs = torch.ones(GPU_PROBE_INPUTS if self.is_gpu else 1, *input_shape, device=self.device)
        timings = []
        with torch.no_grad(), autocast(self.device, precision):
            for _ in range(PROBE_RUNS):
                began = time_sync()
                network(inputs)
                timings.append(time_sync() - began)
        # In steps of half an octave, so that a repeated command makes the same choices and finds its cache.
        return 2 ** (round(2 * math.log2(min(timings) / len(inputs))) / 2)

    def dino_seconds(self, dino: DinoSection, records: Sequence[Record], framing: Framing) -> float:
        """To run DINOv2 once on each of these images."""
        tokens, passes = _tokens_and_passes(dino, records, framing)
        return float((_block_flops(tokens, dino.width) * passes).sum() * max(dino.blocks) / self.flops)

    def network_seconds(self, definition: Definition, records: Sequence[Record], imgsz: int) -> float:
        """To run a network without DINOv2 once on each of these images."""
        return float(_input_pixels(records, imgsz).sum() * self.pixel_seconds(definition))

    def fits(self, seconds: float, share: float) -> bool:
        """Whether that is within this share of --time. With no --time, anything is."""
        return self.seconds is None or seconds <= share * self.seconds


def feature_bytes(dino: DinoSection, records: Sequence[Record], framing: Framing) -> float:
    """What these images take in the feature cache, at one byte a value."""
    tokens, passes = _tokens_and_passes(dino, records, framing)
    return float((tokens * passes).sum() * dino.feature_channels)


def _block_flops(tokens: Any, width: int) -> Any:
    return 24 * tokens * width**2 + 4 * tokens**2 * width  # the linear layers, and attention


def _tokens_and_passes(dino: DinoSection, records: Sequence[Record], framing: Framing) -> tuple[np.ndarray, np.ndarray]:
    """For each image: the tokens of one of its inputs to the network, and how many inputs it makes."""
    if not framing.tile:
        return _input_pixels(records, framing.imgsz) / dino.patch**2, np.ones(len(records))
    passes = np.array([framing.passes(record.size) for record in records])
    return np.full(len(records), (framing.imgsz / dino.patch) ** 2), passes


def _input_pixels(records: Sequence[Record], imgsz: int) -> np.ndarray:
    sizes = image_sizes(records)
    return imgsz**2 * sizes.min(axis=1) / sizes.max(axis=1)
