"""Gather the facts about this machine. Nothing here judges them."""

import os
import platform
import shutil
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import torch

from utils.core.extras import PYTHON
from utils.devices.driver import driver_facts, nvcc_version, program_output
from utils.devices.machine import Gpu, Machine


def visible_gpu_count() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the diagnosis says the same, with the fix
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def probe_machine(tested_ids: Iterable[int] = ()) -> Machine:
    """A kernel is launched only on `tested_ids`: that takes memory on a card that another job may be using."""
    errors = {index: kernel_error(index) for index in tested_ids}
    working = [index for index, error in errors.items() if not error]
    gpus = []
    for index in range(visible_gpu_count()):
        card = torch.cuda.get_device_properties(index)
        gpus.append(Gpu(card.name, card.total_memory / 2**20, (card.major, card.minor), errors.get(index)))
    return Machine(
        torch_version=str(torch.__version__),
        torch_cuda=torch.version.cuda,
        torch_hip=torch.version.hip,
        arch_list=arch_list(),
        gpus=tuple(gpus),
        **driver_facts(),
        pci_nvidia=any(
            (card / "vendor").read_text().strip() == "0x10de" and (card / "class").read_text().startswith("0x03")
            for card in Path("/sys/bus/pci/devices").glob("*")
        ),
        nvcc=nvcc_version(),
        cuda_visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        mps=torch.backends.mps.is_available(),
        torchvision_error=torchvision_error(torch.device("cuda", working[0])) if working else None,
        system=platform.system(),
        processor=platform.machine(),
        rosetta=sys.platform == "darwin" and program_output("sysctl", "-n", "sysctl.proc_translated")[1] == "1",
        jetson=Path("/etc/nv_tegra_release").exists(),
        shared_memory_mb=shared_memory_mb(),
        python=PYTHON,
    )


def kernel_error(index: int) -> str | None:
    """Run one small convolution. `is_available()` can be true for a card that this build has no code for."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=torch.device("cuda", index))
        total = torch.nn.functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None if total == 9 else f"a convolution gave {total} instead of 9"


def torchvision_error(device: torch.device) -> str | None:
    """Run torchvision's NMS on one box."""
    try:
        from torchvision.ops import nms

        nms(torch.ones(1, 4, device=device), torch.ones(1, device=device), 0.5)
    except (ImportError, RuntimeError, AttributeError, OSError) as error:  # a build for another torch raises any
        return str(error).strip().partition("\n")[0][:120]
    return None


def arch_list() -> tuple[str, ...]:
    # torch.cuda.get_arch_list() is empty whenever CUDA is unavailable, which is when the list is needed most.
    return tuple((torch._C._cuda_getArchFlags() or "").split()) if torch.backends.cuda.is_built() else ()


def shared_memory_mb() -> float | None:
    return shutil.disk_usage("/dev/shm").total / 2**20 if os.path.isdir("/dev/shm") else None
