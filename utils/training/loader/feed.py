"""Keep a device supplied: batches are made ahead of the step that needs them."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from utils.core.logs import log
from utils.training.loader.batches import Batches, Phase
from utils.training.loader.painter import Painter, stored_bytes
from utils.training.loader.transfers import Transfers
from utils.training.parallel.memory import free_memory

DEVICE_SHARE = 0.25  # of a GPU's free memory, which the images may take


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) uint8
    boxes_xyxy: Tensor  # (B, G, 4), padded with zeros
    classes: Tensor  # (B, G), padded with -1


class HostBatch(NamedTuple):
    """A batch before it goes to the device. For a GPU, it lies in pinned memory."""

    tensors: list[Tensor]  # boxes, classes, and the images or else the parameters that paint them on the device
    size: tuple[int, int]
    full_size: bool  # whether images have stopped growing, and have no random size


class Feed:
    def __init__(self, batches: Batches, device: torch.device, workers: int) -> None:
        self.batches = batches
        self._workers = workers
        self.transfers = Transfers(device)
        augmenter = batches.augmenter
        needed, where = stored_bytes(augmenter.records, augmenter.cache), augmenter.settings.augment_on
        self._painter = None
        if where == "device" or (
            where == "auto" and device.type == "cuda" and needed < DEVICE_SHARE * free_memory(device)
        ):
            log(f"The training images ({needed / 1e6:,.0f} MB) stay on {device} and are augmented there.")
            self._painter = Painter(augmenter.records, augmenter.cache, device)

    def prepare(self, step: int, phase: Phase) -> HostBatch:
        plan = self.batches.plan(step, phase)
        pictures = self._painter.encode(plan.samples) if self._painter else [self.batches.render(plan)]
        arrays = [plan.boxes_xyxy, plan.classes, *pictures]
        full_size = phase.zoom == 1 and not self.batches.augmenter.settings.multi_scale
        return HostBatch([self.transfers.pinned(torch.from_numpy(array)) for array in arrays], plan.size, full_size)

    def stream(self, first_step: int, phase_at: Callable[[int], Phase]) -> Generator[HostBatch, None, None]:
        """The batches from `first_step` on: made ahead by the worker threads, or on demand with none."""
        if not self._workers:
            yield from (self.prepare(step, phase_at(step)) for step in count(first_step))
        with ThreadPoolExecutor(self._workers) as pool:
            pending: deque[Future[HostBatch]] = deque()
            for step in count(first_step):
                pending.append(pool.submit(self.prepare, step, phase_at(step)))
                if len(pending) > self._workers:
                    yield pending.popleft().result()

    def finish(self, tensors: Sequence[Tensor], size: tuple[int, int]) -> Batch:
        """From a HostBatch's tensors, once they are on the device."""
        boxes, classes, *pictures = tensors
        images = self._painter.paint(pictures[0], pictures[1], size) if self._painter else pictures[0]
        return Batch(images, boxes, classes)
