"""Which devices a run uses, and this process's part in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from models.detector import DetectionModel
from utils.core.logs import warn
from utils.devices.cpu import usable_cores
from utils.devices.cudnn import true_fp32
from utils.devices.grammar import DeviceRequest
from utils.devices.precision import PrecisionSupport, choose_precision
from utils.devices.ranks import Ranks, gpus_are_shared
from utils.devices.request import requested_devices
from utils.errors import DeviceError, InputError
from utils.training.parallel.memory import explained_out_of_memory, fitting_batch_size, free_memory

FEWEST_STEPS = 32  # of an epoch; a larger batch is not chosen if it would leave fewer


@dataclass(frozen=True)
class Placement:
    devices: Sequence[torch.device]  # all that --device names
    ranks: Ranks
    data_parallel: bool

    @classmethod
    def of(cls, request: DeviceRequest, data_parallel: bool) -> "Placement":
        return cls(requested_devices(request), Ranks.from_environment(), data_parallel)

    @property
    def device_count(self) -> int:
        """How many devices share a batch, on all machines."""
        return self.ranks.count if self.ranks.count > 1 else len(self.devices)

    @property
    def is_launcher(self) -> bool:
        """Whether this process only starts a rank for each device."""
        return self.device_count > self.ranks.count and not self.data_parallel

    @property
    def may_measure(self) -> bool:
        """Ranks must all choose alike, and a launcher must leave no context on a GPU."""
        return self.ranks.count == 1 and not (self.is_launcher and self.devices[0].type == "cuda")

    @property
    def own_devices(self) -> Sequence[torch.device]:
        """A rank's one device. A process on its own answers for all of them."""
        return [self.ranks.own_device(self.devices)] if self.ranks.count > 1 else self.devices

    @property
    def cores_per_rank(self) -> int:
        return max(usable_cores() // self.ranks.local_count, 1)

    def check_options(self, request: DeviceRequest, sync_bn: bool, cuda_graphs: bool) -> None:
        """Refuse the flags that these devices cannot follow, and warn of those that would do nothing."""
        on_gpu = self.devices[0].type == "cuda"
        shared = gpus_are_shared(self.devices)
        if self.data_parallel and (not on_gpu or shared or self.ranks.count > 1):
            raise DeviceError(
                "--data-parallel needs different GPUs in one process. For DDP, use --data-parallel false."
            )
        if shared:
            warn(f"--device {request} puts several ranks on one GPU. That tests DDP, but is slower than one rank.")
        if sync_bn and (self.device_count == 1 or self.data_parallel):
            warn("--sync-bn does nothing without DDP over several devices.")
        if cuda_graphs and (self.device_count > 1 or not on_gpu):
            warn("--cuda-graphs does nothing except on a single GPU.")

    def shared_precision(self, requested: str) -> str:
        """One precision for all the devices of all ranks."""
        answers = self.ranks.gather((requested, [PrecisionSupport.of(device) for device in self.own_devices]))
        if len({asked for asked, _ in answers}) > 1:
            raise InputError("--precision differs between the machines. Give each the same, or leave it out on all.")
        return choose_precision(requested, [support for _, supports in answers for support in supports])

    def choose_batch_size(
        self, requested: int | None, model: DetectionModel, imgsz: int, image_count: int, per_device: int
    ) -> int:
        """The batch size over all devices. One that is open, or is -1, goes from `per_device` to what memory holds."""
        if requested and requested > 0:
            return requested
        # Small batches give a run the many steps that it needs, so only a GPU takes more, and only with enough data.
        if self.own_devices[0].type == "cuda":
            limit = 128 if requested == -1 else 32
            while per_device < limit and image_count >= FEWEST_STEPS * 2 * per_device * self.device_count:
                per_device *= 2
        free_bytes = min(free_memory(device) / self._count_users(device) for device in self.own_devices)
        fitting = fitting_batch_size(model, imgsz, free_bytes, per_device)
        return min(self.ranks.gather(fitting)) * self.device_count

    def _count_users(self, device: torch.device) -> int:
        """How many ranks share this device's memory."""
        times_named = self.devices.count(device)
        return max(times_named, self.ranks.local_count) if device.type == "cpu" else times_named

    @contextmanager
    def training_on(self, device: torch.device) -> Iterator[None]:
        """Inside this the ranks are connected, fp32 is not TF32, and running out of memory gets advice."""
        if self.is_launcher:  # it must leave no context on a GPU
            yield
            return
        with self.ranks.connected(self.devices), explained_out_of_memory(device), true_fp32(device):
            yield
