"""Which floating-point type a device trains fastest in, and whether that type gives the right answer."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from utils.core.logs import log, warn
from utils.devices.machine import fast_precisions
from utils.errors import DeviceError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
TOLERANCE = 0.2  # of the fp32 loss. Rounding moves it by about a hundredth; this catches broken kernels.


def device_precisions(device: torch.device) -> list[str]:
    """The precisions that the hardware runs natively, best first."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device.index)
        return ["fp16", "fp32"] if torch.version.hip else fast_precisions((card.major, card.minor), card.name)
    return ["bf16", "fp32"] if device.type == "cpu" and _cpu_has_bf16() else ["fp32"]


class PrecisionSupport(NamedTuple):
    """Of one device. Ranks tell each other theirs."""

    device: str
    fast: list[str]  # best first
    runs_bf16: bool

    @classmethod
    def of(cls, device: torch.device) -> "PrecisionSupport":
        fast = device_precisions(device)
        is_nvidia = device.type == "cuda" and not torch.version.hip
        return cls(str(device), fast, runs_bf16="bf16" in fast or not is_nvidia)


def choose_precision(requested: str, devices: Sequence[PrecisionSupport]) -> str:
    """One for all the devices of a run: ranks that differ would not take the same steps."""
    shared = [name for name in devices[0].fast if all(name in device.fast for device in devices)]
    if requested == "auto":
        if any(device.fast[0] != shared[0] for device in devices):
            log(f"The devices differ, so all train in {shared[0]}, the best precision that each is fast in.")
        return shared[0]
    for device in devices:
        if requested == "bf16" and not device.runs_bf16:
            raise DeviceError(
                f"--precision bf16 needs compute capability 8.0, which {device.device} lacks. Use {shared[0]}."
            )
    if slow := [device.device for device in devices if requested not in device.fast]:
        warn(f"{slow[0]} has no fast {requested}, so --precision {shared[0]} may well train faster.")
    return requested


def checked_precision(precision: str, loss_in: Callable[[str], float]) -> str:
    """`precision` if a real batch gives the same loss in it as in fp32, and otherwise fp32."""
    if precision == "fp32":
        return precision
    loss, reference = loss_in(precision), loss_in("fp32")
    if math.isclose(loss, reference, rel_tol=TOLERANCE):
        return precision
    warn(f"on a real batch {precision} gives a loss of {loss:.4g}, where fp32 gives {reference:.4g}. Training in fp32.")
    return "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return torch.autocast("cpu", enabled=False)
    # Each weight is used once a pass, so the cache of casts would save nothing; and a CUDA graph forbids it.
    return torch.autocast(device.type, DTYPES[precision], cache_enabled=False)


def _cpu_has_bf16() -> bool:
    """True where it is faster than fp32: with AMX, or with AMD's AVX512-BF16. Intel's is no faster than its fp32."""
    name = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    return bool(
        torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        and ("Intel" not in name or torch.cpu._is_amx_tile_supported())
    )
