"""Choosing a device, and moving batches to it."""

from datetime import datetime
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor

from utils.devices.request import requested_devices
from utils.errors import DeviceError
from utils.logs import log


def date_modified(path: str | Path = __file__) -> str:
    """A file's modification date, unpadded: '2021-3-26'."""
    date = datetime.fromtimestamp(Path(path).stat().st_mtime)
    return f"{date.year}-{date.month}-{date.day}"


def select_device(device: str | int | None = "", batch_size: int | None = None) -> torch.device:
    """Check a request such as 'cpu', '0' or '0,1', print the banner, and return the first device named.

    GPU ids count among the visible GPUs. CUDA_VISIBLE_DEVICES is never changed.
    """
    devices = requested_devices(device)
    assert_batch_size(batch_size, len(devices))
    title = f"Lookonce {date_modified()} torch {torch.__version__} "
    lines = dict.fromkeys(_describe(each) for each in devices)
    log(title + f"\n{' ' * len(title)}".join(lines))
    return devices[0]


def assert_batch_size(batch_size: int | None, device_count: int) -> None:
    if batch_size and batch_size > 0 and batch_size % device_count:
        raise DeviceError(
            f"batch-size {batch_size} not multiple of GPU count {device_count}. Each device takes an equal share: "
            f"use --batch-size {max(batch_size // device_count, 1) * device_count}."
        )


def to_device(array: NDArray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def images_to_device(images: NDArray, device: torch.device) -> Tensor:
    """(B, H, W, 3) uint8 -> (B, 3, H, W) floats in 0..1, channels-last. They travel as uint8: a quarter the bytes."""
    return to_device(images, device).permute(0, 3, 1, 2).float().div_(255)


def _describe(device: torch.device) -> str:
    if device.type != "cuda":
        return device.type.upper()
    properties = torch.cuda.get_device_properties(device.index)
    return f"CUDA:{device.index} ({properties.name}, {properties.total_memory / 2**20:.1f}MB)"
