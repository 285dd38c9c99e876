"""What NVIDIA's own programs say about this machine. Needs no torch."""

import re
import subprocess
from typing import Any

from utils.devices.machine import Gpu, version_tuple


def nvcc_version() -> str | None:
    found = re.search(r"release ([\d.]+)", program_output("nvcc", "--version")[1])
    return found[1] if found else None


def driver_facts() -> dict[str, Any]:
    """Fields of Machine."""
    succeeded, banner = program_output("nvidia-smi")
    if not succeeded:
        return {"driver_error": banner.partition("\n")[0] or None}
    succeeded, table = _query("name,driver_version,memory.total,compute_cap")
    if not succeeded:  # drivers before 510 have no compute_cap
        table = _query("name,driver_version,memory.total")[1]
    rows = [[*line.split(", "), ""] for line in table.splitlines() if line.count(", ") >= 2]
    gpus = []
    for name, _, memory, capability, *_ in rows:
        digits = version_tuple(capability)
        gpus.append(
            Gpu(name, float(memory) if memory.isdecimal() else None, (digits[0], digits[1]) if digits else None)
        )
    cuda = re.search(r"CUDA (?:UMD )?Version: *([\d.]+)", banner)
    return {"driver_gpus": tuple(gpus), "driver": rows[0][1] if rows else None, "driver_cuda": cuda and cuda[1]}


def free_gpu_bytes(uuid: str) -> int | None:
    """Unlike torch's answer, this opens no context on the card. None where the driver does not tell."""
    succeeded, megabytes = _query("memory.free", f"--id=GPU-{uuid}")
    return int(megabytes) * 2**20 if succeeded and megabytes.isdecimal() else None


def _query(fields: str, *flags: str) -> tuple[bool, str]:
    return program_output("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits", *flags)


def program_output(*command: str) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed. A program that is not installed prints nothing."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20)
    except subprocess.TimeoutExpired:
        return False, f"{command[0]} gave no answer in 20 s"
    except OSError:
        return False, ""
    return done.returncode == 0, (done.stdout + done.stderr).strip()
