"""Gather the facts about this machine. Nothing here judges them."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from utils.devices.machine import Gpu, Machine, version_tuple


def visible_gpu_count() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the diagnosis says the same, with the fix
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def probe_machine(tested_ids: Iterable[int] = ()) -> Machine:
    """A kernel is launched only on `tested_ids`: that takes memory on a card that another job may be using."""
    errors = {index: kernel_error(index) for index in tested_ids}
    gpus = []
    for index in range(visible_gpu_count()):
        card = torch.cuda.get_device_properties(index)
        gpus.append(Gpu(card.name, card.total_memory / 2**20, (card.major, card.minor), errors.get(index)))
    nvcc = re.search(r"release ([\d.]+)", _run("nvcc", "--version")[1])
    return Machine(
        torch_version=str(torch.__version__),
        torch_cuda=torch.version.cuda,
        torch_hip=torch.version.hip,
        arch_list=arch_list(),
        gpus=tuple(gpus),
        **_driver_facts(),
        pci_nvidia=any(
            (card / "vendor").read_text().strip() == "0x10de" and (card / "class").read_text().startswith("0x03")
            for card in Path("/sys/bus/pci/devices").glob("*")
        ),
        nvcc=nvcc and nvcc[1],
        cuda_visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        mps=torch.backends.mps.is_available(),
        system=platform.system(),
        processor=platform.machine(),
        rosetta=sys.platform == "darwin" and _run("sysctl", "-n", "sysctl.proc_translated")[1] == "1",
        jetson=Path("/etc/nv_tegra_release").exists(),
        shared_memory_mb=shared_memory_mb(),
        python=subprocess.list2cmdline([sys.executable]) if os.name == "nt" else shlex.quote(sys.executable),
    )


def kernel_error(index: int) -> str | None:
    """Run one small convolution. `is_available()` can be true for a card that this build has no code for."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=torch.device("cuda", index))
        total = torch.nn.functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return None if total == 9 else f"a convolution gave {total} instead of 9"


def arch_list() -> tuple[str, ...]:
    # torch.cuda.get_arch_list() is empty whenever CUDA is unavailable, which is when the list is needed most.
    return tuple((torch._C._cuda_getArchFlags() or "").split()) if torch.backends.cuda.is_built() else ()


def shared_memory_mb() -> float | None:
    return shutil.disk_usage("/dev/shm").total / 2**20 if os.path.isdir("/dev/shm") else None


def _driver_facts() -> dict[str, Any]:
    succeeded, banner = _run("nvidia-smi")
    if not succeeded:
        return {"driver_error": banner.partition("\n")[0] or None}
    succeeded, table = _run(
        "nvidia-smi", "--query-gpu=name,driver_version,memory.total,compute_cap", "--format=csv,noheader,nounits"
    )
    if not succeeded:  # drivers before 510 have no compute_cap
        table = _run("nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader,nounits")[1]
    rows = [[*line.split(", "), ""] for line in table.splitlines() if line.count(", ") >= 2]
    gpus = []
    for name, _, memory, capability, *_ in rows:
        digits = version_tuple(capability)
        gpus.append(
            Gpu(name, float(memory) if memory.isdecimal() else None, (digits[0], digits[1]) if digits else None)
        )
    cuda = re.search(r"CUDA (?:UMD )?Version: *([\d.]+)", banner)
    return {"driver_gpus": tuple(gpus), "driver": rows[0][1] if rows else None, "driver_cuda": cuda and cuda[1]}


def _run(*command: str) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed. A program that is not installed prints nothing."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20)
    except subprocess.TimeoutExpired:
        return False, f"{command[0]} gave no answer in 20 s"
    except OSError:
        return False, ""
    return done.returncode == 0, (done.stdout + done.stderr).strip()
