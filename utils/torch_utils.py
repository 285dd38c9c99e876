"""Choosing a device, and laying images out for it."""

import time
from datetime import datetime
from pathlib import Path

import torch
from torch import Tensor

from utils.core.logs import log
from utils.devices.grammar import parse_device
from utils.devices.request import check_devices, requested_devices
from utils.errors import DeviceError


def date_modified(path: str | Path = __file__) -> str:
    """A file's modification date, unpadded: '2021-3-26'."""
    date = datetime.fromtimestamp(Path(path).stat().st_mtime)
    return f"{date.year}-{date.month}-{date.day}"


def time_sync() -> float:
    """Unix time, once each GPU in use has finished what it was given."""
    if torch.cuda.is_initialized():
        for index in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(index):  # waiting for any other would open a context on it
                torch.cuda.synchronize(index)
    if torch.backends.mps.is_available():
        torch.mps.synchronize()
    return time.time()


def select_device(
    device: object = "", batch_size: int | None = None, newline: bool = False, *, run_kernel: bool = True
) -> torch.device:
    """Check a request such as 'cpu', '0' or '0,1', print the banner, and return the first device named.

    Each GPU must run one small kernel. GPU ids count among the visible GPUs. CUDA_VISIBLE_DEVICES is never changed.
    A launcher leaves that kernel to its ranks: with a context of its own, a card in exclusive mode would refuse them.
    """
    request = parse_device(device)
    devices = requested_devices(request)
    assert_batch_size(batch_size, len(devices))
    title = f"Lookonce {date_modified()} torch {torch.__version__} "
    lines = dict.fromkeys(map(describe_device, devices))
    banner = title + f"\n{' ' * len(title)}".join(lines)
    log(f"{banner}\n" if newline else banner)
    check_devices(request, devices, run_kernel)
    return devices[0]


def assert_batch_size(batch_size: int | None, device_count: int) -> None:
    if batch_size and batch_size > 0 and batch_size % device_count:
        raise DeviceError(
            f"batch-size {batch_size} not multiple of GPU count {device_count}. Each device takes an equal share: "
            f"use --batch-size {max(batch_size // device_count, 1) * device_count}."
        )


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster. But on Apple's GPU, batch norm's gradients are wrong in it (pytorch/pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def network_input(images: Tensor) -> Tensor:
    """(B, H, W, 3) uint8 -> (B, 3, H, W) floats in 0..1. Images travel as uint8, which is a quarter of the bytes."""
    planes = images.permute(0, 3, 1, 2).contiguous(memory_format=memory_format(images.device))
    return planes.float().div_(255)


def describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return device.type.upper()
    properties = torch.cuda.get_device_properties(device.index)
    return f"CUDA:{device.index} ({properties.name}, {properties.total_memory / 2**20:.1f}MB)"
