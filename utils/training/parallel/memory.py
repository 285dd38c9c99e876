"""Fit a step into memory: choose a batch size, and split a batch that turns out too large."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from models.detector import DetectionModel
from utils.core.logs import warn
from utils.devices.cpu import total_memory
from utils.devices.driver import free_gpu_bytes
from utils.errors import LookonceError

MEMORY_SHARE = 0.5  # of what is free; the rest is for the images, workspaces and other programs
PEAK_OVER_SAVED = 1.5  # a backward pass holds gradients and scratch beside the saved activations
ADVICE = "Free some memory and --resume, or start again with a smaller --imgsz, --batch-size or --cfg."


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return total_memory() // 2
    if torch.cuda.memory_reserved(device):
        return torch.cuda.mem_get_info(device)[0]
    # This process has no context on that card. If it is a launcher, it must leave the card to a rank.
    card = torch.cuda.get_device_properties(device)
    free = free_gpu_bytes(str(card.uuid))
    return card.total_memory if free is None else free


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")  # CUDA and MPS, the CPU, cuDNN and cuBLAS
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def explained_out_of_memory(device: torch.device) -> Iterator[None]:
    """For the work around the steps, which cannot be split."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise LookonceError(f"{device} ran out of memory. {ADVICE} On a GPU, --augment-on host frees some.") from None


def bytes_per_image(model: DetectionModel, imgsz: int) -> float:
    """What one image adds to a step in fp32, from the tensors that a small forward pass saves for backward."""
    side = 2 * model.definition.stride
    copy = deepcopy(model).cpu().train()

    def saved_bytes(count: int) -> int:
        kept: list[Tensor] = []  # alive until the end, so that no address is used twice
        with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: kept[0]):
            copy(torch.zeros(count, 3, side, side))
        return sum({each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in kept}.values())

    return PEAK_OVER_SAVED * (saved_bytes(2) - saved_bytes(1)) * (imgsz / side) ** 2


def fitting_batch_size(model: DetectionModel, imgsz: int, free_bytes: float, most: int) -> int:
    """The largest power of two that fits, up to `most`."""
    fitting = MEMORY_SHARE * free_bytes / bytes_per_image(model, imgsz)
    return min(2 ** int(math.log2(max(fitting, 1))), most)


class Splitter:
    """Runs the forward and backward passes in as many pieces as memory needs. The pieces' gradients add up."""

    def __init__(self, network: nn.Module, may_split: bool) -> None:
        self.pieces = 1
        self._network = network
        self._may_split = may_split
        self._rehearsed: set[tuple[torch.Size, ...]] = set()

    def __call__(self, passes: Callable[..., Tensor], batch: Sequence[Tensor]) -> Tensor:
        """The sum of `passes(*piece)` over the pieces."""
        if not isinstance(self._network, DistributedDataParallel):
            return self._try(passes, batch, exchange=False, retry=True)
        # Once ranks have begun to exchange gradients, one cannot start over. So each new shape is tried alone first.
        shapes = tuple(tensor.shape for tensor in batch)
        if self._may_split and shapes not in self._rehearsed:
            self._try(passes, batch, exchange=False, retry=True)
            self._network.zero_grad()
            self._rehearsed.add(shapes)
        return self._try(passes, batch, exchange=True, retry=False)

    def _try(self, passes: Callable[..., Tensor], batch: Sequence[Tensor], exchange: bool, retry: bool) -> Tensor:
        alone = getattr(self._network, "no_sync", nullcontext)
        while True:
            try:
                pieces = list(zip(*(tensor.chunk(self.pieces) for tensor in batch), strict=True))
                results = []
                for piece in pieces:
                    with nullcontext() if exchange and piece is pieces[-1] else alone():
                        results.append(passes(*piece))
                return torch.stack(results).sum(0)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, so that the traceback no longer holds the activations.
            size = math.ceil(len(batch[0]) / self.pieces)
            if size == 1 or not retry:
                raise LookonceError(f"{batch[0].device} ran out of memory on {size} of a batch's images. {ADVICE}")
            self.pieces *= 2
            warn(
                f"{batch[0].device} ran out of memory. Each batch now goes through in pieces of {math.ceil(size / 2)}."
            )
            self._network.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()
