"""Keep a device supplied: batches are made and copied to it ahead of the step that needs them."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from utils.datasets.batches import Batches, Phase
from utils.datasets.painter import Painter, stored_bytes
from utils.logs import log
from utils.torch_utils import Sent, Transfers
from utils.training.memory import free_memory

DEVICE_SHARE = 0.25  # of a GPU's free memory, which the images may take


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) uint8
    boxes_xyxy: Tensor  # (B, G, 4), padded with zeros
    classes: Tensor  # (B, G), padded with -1


class Feed:
    def __init__(self, batches: Batches, device: torch.device, workers: int) -> None:
        self.batches = batches
        self._workers = workers
        self._transfers = Transfers(device)
        augmenter = batches.augmenter
        needed, where = stored_bytes(augmenter.records, augmenter.cache), augmenter.settings.augment_on
        self._painter = None
        if where == "device" or (
            where == "auto" and device.type == "cuda" and needed < DEVICE_SHARE * free_memory(device)
        ):
            log(f"The training images ({needed / 1e6:,.0f} MB) stay on {device} and are augmented there.")
            self._painter = Painter(augmenter.records, augmenter.cache, device)

    def get(self, step: int, phase: Phase) -> Batch:
        return self._finish(*self._prepare(step, phase))

    def stream(self, first_step: int, phase_at: Callable[[int], Phase]) -> Generator[Batch, None, None]:
        """The batches from `first_step` on: made ahead by the worker threads, or on demand with none."""
        if not self._workers:
            yield from (self.get(step, phase_at(step)) for step in count(first_step))
        with ThreadPoolExecutor(self._workers) as pool:
            pending: deque[Future[tuple[Sent, tuple[int, int]]]] = deque()
            for step in count(first_step):
                pending.append(pool.submit(self._prepare, step, phase_at(step)))
                if len(pending) > self._workers:
                    yield self._finish(*pending.popleft().result())

    def _prepare(self, step: int, phase: Phase) -> tuple[Sent, tuple[int, int]]:
        plan = self.batches.plan(step, phase)
        pictures = self._painter.encode(plan.samples) if self._painter else [self.batches.render(plan)]
        return self._transfers.send([plan.boxes_xyxy, plan.classes, *pictures]), plan.size

    def _finish(self, sent: Sent, size: tuple[int, int]) -> Batch:
        boxes, classes, *pictures = self._transfers.receive(sent)
        return Batch(
            self._painter.paint(pictures[0], pictures[1], size) if self._painter else pictures[0], boxes, classes
        )
