"""Rough forecasts of what a run's parts will take. They only steer choices, and the clock keeps --time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from models.definition import Definition, with_patch
from models.detector import DetectionModel
from models.encoder import COARSEST_PATCH, EncoderSection
from utils.core.tiling import Framing
from utils.datasets.labels.records import Record, image_sizes
from utils.devices.cpu import usable_cores
from utils.devices.precision import autocast, device_precisions
from utils.export.latency import fastest_predictor, image_ms
from utils.inference.letterbox import round_up
from utils.inference.predictor import Predictor
from utils.storage.card import ModelCard
from utils.torch_utils import time_sync

PROBE_SIDE, PROBE_PATCH, GPU_PROBE_INPUTS = 384, 16, 8
PROBE_RUNS = 4  # the first is slow, while the threads wake
# Where nothing may be measured: a core's and a GPU's operations a second, and those that a detector needs for a pixel.
NOMINAL_CORE, NOMINAL_GPU, NOMINAL_WORK_PER_PIXEL = 5e10, 1e13, 1.1e4


@dataclass(frozen=True)
class Costs:
    device: torch.device
    seconds: float | None  # --time
    precision: str = "auto"
    may_measure: bool = True
    _measured: dict[str, float] = field(default_factory=dict)
    _predictors: dict[str, Predictor] = field(default_factory=dict)

    @property
    def is_gpu(self) -> bool:
        return self.device.type != "cpu"

    @property
    def nominal_speed(self) -> float:
        return NOMINAL_GPU if self.is_gpu else usable_cores() * NOMINAL_CORE

    def fits(self, seconds: float, share: float) -> bool:
        """Whether that is within this share of --time. With no --time, anything is."""
        return self.seconds is None or seconds <= share * self.seconds

    def encoder_seconds(self, encoder: EncoderSection, records: Sequence[Record], framing: Framing) -> float:
        """To run a frozen encoder once on each of these images."""
        work = _work(encoder, records, framing)
        if not self.may_measure:
            return work / self.nominal_speed
        probe = replace(encoder, patch=PROBE_PATCH)
        return work * self._time(repr(probe), probe.build, PROBE_SIDE) / probe.work((PROBE_SIDE / PROBE_PATCH) ** 2)

    def network_seconds(self, definition: Definition, records: Sequence[Record], imgsz: int) -> float:
        """To run a model that has no encoder once on each of these images."""
        pixels = float(_input_pixels(records, imgsz).sum())
        if not self.may_measure:
            return pixels * NOMINAL_WORK_PER_PIXEL / self.nominal_speed
        side = round_up(PROBE_SIDE, definition.stride)
        return pixels * self._time(repr(definition), lambda: DetectionModel(definition, ["a"]).folded(), side) / side**2

    def inference_ms(self, definition: Definition, records: Sequence[Record], framing: Framing) -> float:
        """For a typical one of these images, on the fastest runtime at hand."""
        # The cost goes by the pixels, so a squarish image stands for all.
        typical = sorted(records, key=lambda record: min(record.size) / max(record.size))[len(records) * 3 // 4]
        plain, encoder = replace(definition, encoder=None), definition.encoder
        detector_ms = self._predicting_ms(plain, typical.size, framing)
        if encoder is None:
            return detector_ms
        # An export takes seconds, so the encoder is timed in only one, and scaled by its work.
        probe, at_probe = with_patch(definition, COARSEST_PATCH), Framing(2 * PROBE_SIDE)
        assert probe.encoder
        probe_ms = self._predicting_ms(probe, typical.size, at_probe) - self._predicting_ms(
            plain, typical.size, at_probe
        )
        return detector_ms + probe_ms * _work(encoder, [typical], framing) / _work(probe.encoder, [typical], at_probe)

    def _predicting_ms(self, definition: Definition, size: tuple[int, int], framing: Framing) -> float:
        name, timing = repr(definition), repr((definition, framing))
        if name not in self._predictors:
            with torch.random.fork_rng([]):
                model = DetectionModel(definition, ["a"])
            self._predictors[name] = fastest_predictor(
                model, ModelCard(model.names, definition.stride, PROBE_SIDE), self.device
            )
        if timing not in self._measured:
            self._measured[timing] = image_ms(
                self._predictors[name], [np.zeros((*size[::-1], 3), np.uint8)] * 4, framing
            )
        return self._measured[timing]

    def _time(self, name: str, build: Callable[[], nn.Module], side: int) -> float:
        """The seconds that a network takes for one square image, on this device and in the run's precision."""
        if name in self._measured:
            return self._measured[name]
        precision = device_precisions(self.device)[0] if self.precision == "auto" else self.precision
        with torch.random.fork_rng([]):
            network = build().to(self.device)
        images = torch.ones(GPU_PROBE_INPUTS if self.is_gpu else 1, 3, side, side, device=self.device)
        timings = []
        with torch.no_grad(), autocast(self.device, precision):
            for _ in range(PROBE_RUNS):
                began = time_sync()
                network(images)
                timings.append(time_sync() - began)
        # In steps of a quarter of an octave, so that a repeated command makes the same choices and finds its cache.
        self._measured[name] = 2 ** (round(4 * math.log2(min(timings) / len(images))) / 4)
        return self._measured[name]


def feature_bytes(encoder: EncoderSection, records: Sequence[Record], framing: Framing) -> float:
    """What these images take in the feature cache, at one byte a value."""
    tokens, passes = _tokens_and_passes(encoder, records, framing)
    return float((tokens * passes).sum() * encoder.feature_channels)


def _work(encoder: EncoderSection, records: Sequence[Record], framing: Framing) -> float:
    tokens, passes = _tokens_and_passes(encoder, records, framing)
    return float((encoder.work(tokens) * passes).sum())


def _tokens_and_passes(
    encoder: EncoderSection, records: Sequence[Record], framing: Framing
) -> tuple[np.ndarray, np.ndarray]:
    """For each image: the tokens of one of its inputs to the network, and how many inputs it makes."""
    if not framing.tile:
        return _input_pixels(records, framing.imgsz) / encoder.patch**2, np.ones(len(records))
    passes = np.array([framing.passes(record.size) for record in records])
    return np.full(len(records), (framing.imgsz / encoder.patch) ** 2), passes


def _input_pixels(records: Sequence[Record], imgsz: int) -> np.ndarray:
    sizes = image_sizes(records)
    return imgsz**2 * sizes.min(axis=1) / sizes.max(axis=1)
