"""Keep a device supplied: batches are made ahead of the step that needs them."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from utils.datasets.cache import ImageCache
from utils.training.loader.batches import Batches, Phase
from utils.training.loader.feature_warp import FeatureWarp
from utils.training.loader.painter import Painter


class HostBatch(NamedTuple):
    """A batch before it goes to the device. For a GPU, it lies in pinned memory."""

    image_parts: list[Tensor]  # the images, or else the parameters that paint them on the device
    targets: dict[str, Tensor]
    features: list[Tensor]  # one if they are cached, and else none
    size: tuple[int, int]
    is_full_size: bool  # as in BatchPlan


STEPS_AHEAD = 2


class Transfers:
    """Lets a batch travel to a GPU while the last step still runs there. On any other device, this does nothing."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._steps: deque[torch.cuda.Event] = deque()

    def pinned(self, tensor: Tensor) -> Tensor:
        """Only a copy from pinned memory leaves the host free. Any thread may call this."""
        if self._copy_stream is None:
            return tensor
        with torch.cuda.device(self._device):  # or a new thread would open a context on GPU 0
            return tensor.pin_memory()

    def on_copy_stream(self) -> AbstractContextManager[object]:
        """Copies that are started in here do not queue behind the last step."""
        return nullcontext() if self._copy_stream is None else torch.cuda.stream(self._copy_stream)

    def hand_over(self, copies: Sequence[Tensor]) -> None:
        """Make the next step wait for these copies, on the GPU."""
        if self._copy_stream is None:
            return
        stream = torch.cuda.current_stream(self._device)
        stream.wait_stream(self._copy_stream)
        for tensor in copies:
            tensor.record_stream(stream)  # its memory must not go to the next copy while the step reads it
        # The host stays at most a few steps ahead, so that its clock tells how far the GPU has come.
        self._steps.append(stream.record_event())
        if len(self._steps) > STEPS_AHEAD:
            self._steps.popleft().synchronize()


class Feed:
    def __init__(
        self,
        batches: Batches,
        images: ImageCache,
        device: torch.device,
        workers: int,
        painter: Painter | None = None,
        features: FeatureWarp | None = None,
    ) -> None:
        """With a `painter`, the images are augmented on the device. With `features`, no encoder runs in a step."""
        self.features = features
        self.batches = batches
        self.images = images  # of the training and the val images
        self.device = device
        self.transfers = Transfers(device)
        self._workers = workers
        self._painter = painter

    def prepare(self, step: int, phase: Phase) -> HostBatch:
        def pinned(array: NDArray[Any]) -> Tensor:
            return self.transfers.pinned(torch.from_numpy(array))

        plan = self.batches.plan(step, phase)
        image_parts = self._painter.encode(plan.samples) if self._painter else [self.batches.render(plan)]
        targets = {name: pinned(array) for name, array in plan.targets.items()}
        features = [self.transfers.pinned(self.features.render(plan.samples, plan.size))] if self.features else []
        return HostBatch([pinned(array) for array in image_parts], targets, features, plan.size, plan.is_full_size)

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

    def images_from(self, image_parts: Sequence[Tensor], size: tuple[int, int]) -> Tensor:
        """(B, H, W, 3) uint8, from a HostBatch's parts once they are on the device."""
        if self._painter is None:
            return image_parts[0]
        patches, colors = image_parts
        return self._painter.paint(patches, colors, size)
