"""Choosing a device, and moving batches to it."""

import time
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from utils.devices.request import check_devices, requested_devices
from utils.errors import DeviceError
from utils.logs import log

STEPS_AHEAD = 2


def date_modified(path: str | Path = __file__) -> str:
    """A file's modification date, unpadded: '2021-3-26'."""
    date = datetime.fromtimestamp(Path(path).stat().st_mtime)
    return f"{date.year}-{date.month}-{date.day}"


def time_sync() -> float:
    """Unix time, once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.time()


def select_device(device: str | int | None = "", batch_size: int | None = None, newline: bool = False) -> torch.device:
    """Check a request such as 'cpu', '0' or '0,1', print the banner, and return the first device named.

    Each GPU must run one small kernel. GPU ids count among the visible GPUs. CUDA_VISIBLE_DEVICES is never changed.
    """
    devices = requested_devices(device)
    assert_batch_size(batch_size, len(devices))
    title = f"Lookonce {date_modified()} torch {torch.__version__} "
    lines = dict.fromkeys(describe_device(each) for each in devices)
    log(title + f"\n{' ' * len(title)}".join(lines) + "\n" * newline)
    check_devices(device, devices)
    return devices[0]


def assert_batch_size(batch_size: int | None, device_count: int) -> None:
    if batch_size and batch_size > 0 and batch_size % device_count:
        raise DeviceError(
            f"batch-size {batch_size} not multiple of GPU count {device_count}. Each device takes an equal share: "
            f"use --batch-size {max(batch_size // device_count, 1) * device_count}."
        )


def network_input(images: Tensor) -> Tensor:
    """(B, H, W, 3) uint8 -> (B, 3, H, W) floats in 0..1, channels-last. Images travel as uint8: a quarter the bytes."""
    return images.permute(0, 3, 1, 2).float().div_(255)


class Sent(NamedTuple):
    tensors: list[Tensor]
    arrived: "torch.cuda.Event | None"


class Transfers:
    """Copies to a GPU go through pinned memory on a stream of their own, so they run while the last step does."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._steps: deque[torch.cuda.Event] = deque()

    def send(self, arrays: Sequence[NDArray]) -> Sent:
        """Start the copies. Any thread may call this."""
        tensors = [torch.from_numpy(array) for array in arrays]
        if self._stream is None:
            return Sent(tensors, None)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            copies = [tensor.pin_memory().to(self._device, non_blocking=True) for tensor in tensors]
            return Sent(copies, self._stream.record_event())

    def receive(self, sent: Sent) -> list[Tensor]:
        """The tensors, ready for work that this thread queues from now on."""
        if sent.arrived is None:
            return [tensor.to(self._device) for tensor in sent.tensors]
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(sent.arrived)
        for tensor in sent.tensors:
            tensor.record_stream(stream)
        # The host stays at most a few steps ahead, so that its clock tells how far the GPU has come.
        self._steps.append(stream.record_event())
        if len(self._steps) > STEPS_AHEAD:
            self._steps.popleft().synchronize()
        return sent.tensors


def describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return device.type.upper()
    properties = torch.cuda.get_device_properties(device.index)
    return f"CUDA:{device.index} ({properties.name}, {properties.total_memory / 2**20:.1f}MB)"
