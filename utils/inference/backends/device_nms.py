"""Threshold and NMS on a GPU, with torchvision, so that only an image's final boxes are copied to the host.

torch and torchvision are imported inside the functions: a CPU run never pays for torchvision's import.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from utils.core.extras import PYTHON
from utils.core.logs import warn

if TYPE_CHECKING:
    import torch
    from torch import Tensor

BOXES_AT_ONCE = 4096  # the kernel compares every pair


@cache
def nms_runs_on(device: torch.device) -> bool:
    """Whether NMS should run on this device. If torchvision cannot be used there, it warns once."""
    if device.type != "cuda":  # Apple's GPU shares the host's memory, and has no float64
        return False
    if triton_would_crash():
        warn(
            "NMS runs on the CPU, which is slower: OpenGL has loaded its own LLVM, and importing torchvision after "
            "that crashes. Import torchvision before you create an OpenGL context."
        )
        return False
    from utils.devices.probe import torchvision_error

    error = torchvision_error(device)
    if error:
        warn(
            f"torchvision cannot run NMS on {device} ({error}), so NMS runs on the CPU, which is slower. "
            "Install torch and torchvision together, from one index: "
            f"{PYTHON} -m pip install --force-reinstall torch torchvision"
        )
    return not error


def triton_would_crash() -> bool:
    """Whether importing triton, as torchvision does, would end the process with a segmentation fault.

    Mesa's OpenGL drivers make their LLVM visible to every library that is loaded later. triton has another version of
    LLVM built in, and would be linked to a mix of the two.
    """
    if sys.platform != "linux" or "triton" in sys.modules or not find_spec("triton"):
        return False
    return hasattr(ctypes.CDLL(None), "LLVMContextCreate")


def surviving_boxes(ranked_xyxy: Tensor, groups: Tensor, iou_thres: float, max_det: int) -> Tensor:
    """The indices that NMS keeps, of (n, 4) boxes sorted by confidence. A box competes only within its group."""
    import torch
    from torchvision.ops import batched_nms

    ranks = torch.arange(len(groups), device=groups.device)
    kept = ranks[:0]
    # A weaker box never removes a stronger one, so the work can stop once max_det have survived.
    for chunk in ranks.split(BOXES_AT_ONCE):
        candidates = torch.cat([kept, chunk])
        # In float64, because torchvision moves each group's boxes far aside, which would round them in float32.
        # Their ranks stand in for their scores, so that ties fall as they do on the CPU.
        kept = candidates[
            batched_nms(ranked_xyxy[candidates].double(), -candidates.double(), groups[candidates], iou_thres)
        ]
        if len(kept) >= max_det:
            break
    return kept[:max_det]
