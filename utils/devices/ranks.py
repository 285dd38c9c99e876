"""The ranks of a run, and the few things that they say to each other. With one rank, nothing is said."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from utils.core.logs import warn
from utils.core.rank import ProcessRank, process_rank
from utils.devices.diagnosis import shared_memory_problems
from utils.devices.probe import shared_memory_mb
from utils.errors import DeviceError, LookonceError

Value = TypeVar("Value")

# DDP's option for leaving each rank its own batch-norm statistics. Newer releases of torch have renamed it.
_RENAMED = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
LOCAL_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _RENAMED else "broadcast_buffers": False}


def gpus_are_shared(devices: Sequence[torch.device]) -> bool:
    return devices[0].type == "cuda" and len(set(devices)) < len(devices)


class Ranks(ProcessRank):
    @classmethod
    def from_environment(cls) -> "Ranks":
        """As torchrun, or our own launcher, has set it."""
        process = process_rank()
        return cls(**vars(process)) if process.is_in_group else cls()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def own_device(self, devices: Sequence[torch.device]) -> torch.device:
        if devices[0].type == "cpu":
            return devices[0]
        if self.local_count > len(devices):
            raise DeviceError(
                f"{self.local_count} ranks were started on this machine, but --device names {len(devices)}. "
                f"Use --nproc_per_node {len(devices)}, or name one GPU per rank."
            )
        return devices[self.local_rank]

    @contextmanager
    def connected(self, devices: Sequence[torch.device]) -> Iterator[None]:
        device = self.own_device(devices)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if self.count == 1:
            yield
            return
        # Host values always go over gloo, so that sharing them never waits for a GPU. NCCL refuses two ranks on one.
        use_nccl = device.type == "cuda" and distributed.is_nccl_available() and not gpus_are_shared(devices)
        for problem in shared_memory_problems(shared_memory_mb() if use_nccl else None):
            warn(str(problem))
            os.environ.setdefault("NCCL_SHM_DISABLE", "1")
        try:
            distributed.init_process_group("cpu:gloo,cuda:nccl" if use_nccl else "gloo")
            yield
        except RuntimeError as error:
            if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
                raise
            raise LookonceError(
                f"rank {self.rank} lost contact with another rank ({str(error).strip().splitlines()[0][:200]}). "
                "Look at that rank's messages, then go on with --resume."
            ) from None
        distributed.destroy_process_group()  # not after an error: it could wait for ranks that are gone

    def totals(self, sums: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Some named scalars, added up over all ranks in one all-reduce."""
        if self.count == 1:
            return sums
        stacked = torch.stack(list(sums.values()))
        distributed.all_reduce(stacked)
        return dict(zip(sums, stacked.unbind(), strict=True))

    def highest(self, *values: float) -> list[float]:
        """Each value's maximum over all ranks. Clocks and signals differ between ranks, and decisions must not."""
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def copy_from_first(self, tensor: Tensor) -> None:
        if self.count > 1:
            distributed.broadcast(tensor, 0)

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in rank order."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values
