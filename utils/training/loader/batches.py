"""Training batches. A batch is a pure function of the seed, the step, the rank and the schedule's phase."""

import math
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels
from utils.training.loader.augment import Augmenter, Sample
from utils.training.loader.repeats import weighted_epoch

SHORT_SIDES = np.array([0.25, 0.5, 0.75, 1.0])  # the canvas's sides, as shares of the long one
SCALES = (0.5, 0.75, 1, 1.25, 1.5)  # of multi_scale


class Phase(NamedTuple):
    zoom: float  # share of the full image size
    mixing: bool  # whether mosaic and mixup are on


class Plan(NamedTuple):
    """A batch with its labels in place and its pictures still to be painted."""

    size: tuple[int, int]
    samples: list[Sample]
    boxes_xyxy: NDArray[np.float32]  # (B, G, 4), padded with zeros
    classes: NDArray[np.int64]  # (B, G), padded with -1


class Batches:
    def __init__(self, augmenter: Augmenter, batch_size: int, stride: int, rank: int = 0, rank_count: int = 1) -> None:
        self.augmenter = augmenter
        self.batch_size = batch_size  # over all ranks
        self.stride = stride
        self.steps_per_epoch = math.ceil(len(augmenter.records) / batch_size)
        share = batch_size // rank_count
        self._slots = range(rank * share, (rank + 1) * share)
        sizes = np.array([record.size for record in augmenter.records])
        shares = sizes / sizes.max(axis=1, keepdims=True)
        self._shapes = SHORT_SIDES[np.searchsorted(SHORT_SIDES, shares - 0.07)]  # (images, 2); a sliver may be cut
        self._epoch_order = lru_cache(maxsize=2)(self._draw_epoch_order)

    def plan(self, step: int, phase: Phase) -> Plan:
        augmenter = self.augmenter
        epoch, position = divmod(step, self.steps_per_epoch)
        members = self._epoch_order(epoch)[position]
        if augmenter.settings.multi_scale:
            phase = Phase(phase.zoom * Random(f"{augmenter.settings.seed} {step}").choice(SCALES), phase.mixing)
        sides = self._shapes[members].max(axis=0) * augmenter.cache.framing.imgsz * phase.zoom
        # Two cells at least, because batch norm needs more than one value per channel.
        width, height = (max(round(side / self.stride + 0.01), 2) * self.stride for side in sides.tolist())
        samples = []
        for slot in self._slots:
            # Seeded by its place in the global batch, a picture is the same however many ranks there are.
            rng = Random(f"{augmenter.settings.seed} {step} {slot}")
            samples.append(augmenter.draw(rng, augmenter.records[members[slot]], (width, height), *phase))

        labels = augmenter.labels(samples)
        boxes, classes, rows = labels.boxes_xyxy, labels.classes, labels.image
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)  # each box's place among its picture's
        most = int(slots.max(initial=31)) + 1
        shape = len(samples), 1 << (most - 1).bit_length()  # a power of two, so that few shapes occur
        plan = Plan((width, height), samples, np.zeros((*shape, 4), np.float32), np.full(shape, -1, np.int64))
        plan.boxes_xyxy[rows, slots], plan.classes[rows, slots] = boxes, classes
        return plan

    def render(self, plan: Plan) -> Pixels:
        """-> (B, H, W, 3)."""
        images = np.empty((len(plan.samples), plan.size[1], plan.size[0], 3), np.uint8)
        for sample, canvas in zip(plan.samples, images, strict=True):
            self.augmenter.render(sample, canvas)
        return images

    def _draw_epoch_order(self, epoch: int) -> NDArray[np.int64]:
        """(steps, batch size) image numbers. Like shapes share a batch, and repeats fill the last one."""
        rng = np.random.default_rng([self.augmenter.settings.seed, epoch])
        length, factors = self.steps_per_epoch * self.batch_size, self.augmenter.factors
        if factors is None:
            order = np.resize(rng.permutation(len(self._shapes)), length)
        else:
            order = weighted_epoch(factors, length, rng)
        aspect = self._shapes[order, 0] / self._shapes[order, 1]
        return rng.permutation(order[np.argsort(aspect, kind="stable")].reshape(-1, self.batch_size))
