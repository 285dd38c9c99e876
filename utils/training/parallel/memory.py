"""Fit a step into memory: choose a batch size, and split a batch that turns out too large."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping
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
from utils.tasks.batch import Batch

MEMORY_SHARE = 0.5  # of what is free; the rest is for the images, workspaces and other programs
PEAK_OVER_SAVED = 1.5  # a backward pass holds gradients and scratch beside the saved activations
ADVICE = "Free some memory and --resume, or start again with a smaller --imgsz, --batch-size or --cfg."

NamedTensors = Mapping[str, Tensor]
Passes = Callable[[Batch], NamedTensors]  # forward and backward, which give the loss sums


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
    # CUDA and MPS, the CPU, cuDNN and cuBLAS, and MPS for one tensor that is too large
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "Invalid buffer size")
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
        storages = [tensor.untyped_storage() for tensor in kept]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    return PEAK_OVER_SAVED * (saved_bytes(2) - saved_bytes(1)) * (imgsz / side) ** 2


def fitting_batch_size(model: DetectionModel, imgsz: int, free_bytes: float, most: int) -> int:
    """The largest power of two that fits, up to `most`."""
    fitting = MEMORY_SHARE * free_bytes / bytes_per_image(model, imgsz)
    return min(2 ** int(math.log2(max(fitting, 1))), most)


class BatchSplitter:
    """Runs the forward and backward passes in as many pieces as memory needs. The pieces' gradients add up."""

    def __init__(self, network: nn.Module, may_split: bool) -> None:
        self.pieces = 1
        self._network = network
        self._may_split = may_split
        self._rehearsed: set[tuple[torch.Size, ...]] = set()

    def __call__(self, passes: Passes, batch: Batch) -> NamedTensors:
        """What `passes` returns, added up over the pieces."""
        if not isinstance(self._network, DistributedDataParallel):
            return self._run(passes, batch, exchange=False)
        # Once ranks have begun to exchange gradients, one cannot start over. So each new shape is tried alone first.
        shapes = tuple(tensor.shape for tensor in batch.tensors())
        if self._may_split and shapes not in self._rehearsed:
            self._run(passes, batch, exchange=False)
            self._network.zero_grad()
            self._rehearsed.add(shapes)
        return self._run(passes, batch, exchange=True)

    def _run(self, passes: Passes, batch: Batch, exchange: bool) -> NamedTensors:
        """Unless the ranks `exchange` their gradients, running out of memory leads to a try with smaller pieces."""
        while True:
            try:
                return self._run_pieces(passes, batch, exchange)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, so that the traceback does not hold the activations.
            device, size = batch.images.device, math.ceil(len(batch.images) / self.pieces)
            if size == 1 or exchange:
                raise LookonceError(f"{device} ran out of memory on {size} of a batch's images. {ADVICE}")
            self.pieces *= 2
            warn(f"{device} ran out of memory. Each batch now goes through in pieces of {math.ceil(size / 2)}.")
            self._network.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()

    def _run_pieces(self, passes: Passes, batch: Batch, exchange: bool) -> NamedTensors:
        without_exchange = getattr(self._network, "no_sync", nullcontext)
        count = len(batch.images)
        size = math.ceil(count / self.pieces)
        results = []
        for start in range(0, count, size):
            is_last = start + size >= count
            with nullcontext() if exchange and is_last else without_exchange():
                results.append(passes(batch.part(start, start + size)))
        if len(results) == 1:
            return results[0]
        return {name: torch.stack([sums[name] for sums in results]).sum() for name in results[0]}
