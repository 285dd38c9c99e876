"""Which floating-point type a device trains fastest in."""

import torch

from utils.errors import DeviceError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def fast_precisions(device: torch.device) -> list[str]:
    """The precisions that the hardware runs natively, best first."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return ["bf16", "fp16", "fp32"] if major >= 8 else ["fp16", "fp32"] if major == 7 else ["fp32"]
    if device.type == "cpu" and cpu_has_bf16():
        return ["bf16", "fp32"]
    return ["fp32"]


def cpu_has_bf16() -> bool:
    """True with AVX512-BF16 or AMX. Elsewhere bf16 is emulated, and slower than fp32."""
    return bool(
        torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def choose_precision(requested: str, device: torch.device) -> str:
    fast = fast_precisions(device)
    if requested == "auto":
        return fast[0]
    if device.type == "cuda" and requested == "bf16" and requested not in fast:
        raise DeviceError(f"--precision bf16 needs compute capability 8.0, which {device} lacks. Use {fast[0]}.")
    return requested


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.type, DTYPES[precision])
