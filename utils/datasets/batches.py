"""Training batches. A batch is a pure function of the seed, the step, the rank and the schedule's phase."""

import math
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.datasets.augment import Augmenter
from utils.images import Pixels

SHORT_SIDES = np.array([0.25, 0.5, 0.75, 1.0])  # the canvas's sides, as shares of the long one


class Phase(NamedTuple):
    zoom: float  # share of the full image size
    mixing: bool  # whether mosaic and mixup are on


class Batch(NamedTuple):
    images: Pixels  # (B, H, W, 3)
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

    def make(self, step: int, phase: Phase) -> Batch:
        augmenter = self.augmenter
        epoch, position = divmod(step, self.steps_per_epoch)
        members = self._epoch_order(epoch)[position]
        sides = self._shapes[members].max(axis=0) * augmenter.cache.long_side * phase.zoom
        # Two cells at least, because batch norm needs more than one value per channel.
        width, height = (max(round(side / self.stride + 0.01), 2) * self.stride for side in sides.tolist())
        images = np.empty((len(self._slots), height, width, 3), np.uint8)
        labels = []
        for canvas, slot in zip(images, self._slots, strict=True):
            # Seeded by its place in the global batch, a picture is the same however many ranks there are.
            rng = Random(f"{augmenter.settings.seed} {step} {slot}")
            sample = augmenter.draw(rng, augmenter.records[members[slot]], (width, height), phase.zoom, phase.mixing)
            augmenter.render(sample, canvas)
            labels.append(augmenter.labels(sample))

        most = max(8, *(len(classes) for _, classes in labels))
        padded = 1 << (most - 1).bit_length()  # a power of two, so that few shapes occur
        batch = Batch(images, np.zeros((len(images), padded, 4), np.float32), np.full((len(images), padded), -1))
        for row, (boxes, classes) in enumerate(labels):
            batch.boxes_xyxy[row, : len(boxes)], batch.classes[row, : len(boxes)] = boxes, classes
        return batch

    def stream(self, first_step: int, phase_at: Callable[[int], Phase], workers: int) -> Generator[Batch, None, None]:
        """The batches from `first_step` on, made ahead by `workers` threads, or on demand with none."""
        if not workers:
            yield from (self.make(step, phase_at(step)) for step in count(first_step))
        with ThreadPoolExecutor(workers) as pool:
            pending: list[Future[Batch]] = []
            for step in count(first_step):
                pending.append(pool.submit(self.make, step, phase_at(step)))
                if len(pending) > workers:
                    yield pending.pop(0).result()

    def _draw_epoch_order(self, epoch: int) -> NDArray[np.int64]:
        """(steps, batch size) image numbers. Like shapes share a batch, and repeats fill the last one."""
        rng = np.random.default_rng([self.augmenter.settings.seed, epoch])
        order = np.resize(rng.permutation(len(self._shapes)), self.steps_per_epoch * self.batch_size)
        aspect = self._shapes[order, 0] / self._shapes[order, 1]
        return rng.permutation(order[np.argsort(aspect, kind="stable")].reshape(-1, self.batch_size))
