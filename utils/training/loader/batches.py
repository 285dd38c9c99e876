"""Training batches. A batch is a pure function of the seed, the step, the rank and the schedule's phase."""

import math
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels
from utils.settings.training import Plan
from utils.tasks.task import Targets, Task
from utils.training.loader.augment import Augmenter, Sample
from utils.training.loader.repeats import weighted_epoch

SHORT_SIDES = np.array([0.25, 0.5, 0.75, 1.0])  # the canvas's sides, as shares of the long one
SCALES = (0.5, 0.75, 1, 1.25, 1.5)  # of multi_scale


class Phase(NamedTuple):
    zoom: float  # share of the full image size
    mixing: bool  # whether mosaic and mixup are on


class BatchPlan(NamedTuple):
    """A batch with its targets in place and its images still to be painted."""

    size: tuple[int, int]
    samples: list[Sample]
    targets: Targets
    is_full_size: bool  # whether images have stopped growing, and have no random size


class Batches:
    def __init__(
        self, settings: Plan, augmenter: Augmenter, task: Task, stride: int, rank: int = 0, rank_count: int = 1
    ) -> None:
        self._settings = settings
        self._augmenter = augmenter
        self._task = task
        self._stride = stride
        self.records = augmenter.records
        self.steps_per_epoch = math.ceil(len(self.records) / settings.batch_size)
        per_rank = settings.batch_size // rank_count
        self._own_places = range(rank * per_rank, (rank + 1) * per_rank)  # in the batch of all ranks
        sizes = np.array([record.size for record in self.records])
        shares = sizes / sizes.max(axis=1, keepdims=True)
        self._shapes = SHORT_SIDES[np.searchsorted(SHORT_SIDES, shares - 0.07)]  # (images, 2); a sliver may be cut
        self._epoch_order = lru_cache(maxsize=2)(self._draw_epoch_order)

    def plan(self, step: int, phase: Phase) -> BatchPlan:
        settings = self._settings
        epoch, position = divmod(step, self.steps_per_epoch)
        members = self._epoch_order(epoch)[position]
        zoom = phase.zoom
        if settings.multi_scale:
            zoom *= Random(f"{settings.seed} {step}").choice(SCALES)
        sides = self._shapes[members].max(axis=0) * settings.imgsz * zoom
        if settings.crop:
            sides = sides.clip(max=settings.crop)
        # Two cells at least, because batch norm needs more than one value per channel.
        width, height = (max(round(side / self._stride + 0.01), 2) * self._stride for side in sides.tolist())

        samples = []
        for place in self._own_places:
            # Seeded by its place in the whole batch, an image is the same however many ranks there are.
            rng = Random(f"{settings.seed} {step} {place}")
            record = self.records[members[place]]
            samples.append(self._augmenter.draw(rng, record, (width, height), zoom, phase.mixing))
        labels = self._augmenter.labels(samples)
        targets = {**self._task.targets(labels, len(samples)), **self._augmenter.unlabelled(samples)}
        return BatchPlan((width, height), samples, targets, is_full_size=zoom == 1 and not settings.multi_scale)

    def render(self, plan: BatchPlan) -> Pixels:
        """-> (B, H, W, 3)."""
        width, height = plan.size
        images = np.empty((len(plan.samples), height, width, 3), np.uint8)
        for sample, canvas in zip(plan.samples, images, strict=True):
            self._augmenter.render(sample, canvas)
        return images

    def _draw_epoch_order(self, epoch: int) -> NDArray[np.int64]:
        """(steps, batch size) image numbers. Images of similar shape share a batch, and repeats fill the last one."""
        batch_size = self._settings.batch_size
        rng = np.random.default_rng([self._settings.seed, epoch])
        length = self.steps_per_epoch * batch_size
        repeat_factors = self._augmenter.repeat_factors
        if repeat_factors is None:
            order = np.resize(rng.permutation(len(self._shapes)), length)
        else:
            order = weighted_epoch(repeat_factors, length, rng)
        aspect = self._shapes[order, 0] / self._shapes[order, 1]
        return rng.permutation(order[np.argsort(aspect, kind="stable")].reshape(-1, batch_size))
