"""Threshold and NMS on a GPU, with torchvision, so that only an image's final boxes are copied to the host.

torch and torchvision are imported inside the functions: a CPU run never pays for torchvision's import.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from utils.core.extras import PYTHON
from utils.core.logs import warn

if TYPE_CHECKING:
    import torch
    from torch import Tensor

BOXES_AT_ONCE = 4096  # the kernel compares every pair


@cache
def nms_runs_on(device: torch.device) -> bool:
    """Whether NMS should run on this device. Says once why not, where torchvision does not fit torch."""
    if device.type != "cuda":  # Apple's GPU shares the host's memory, and has no float64
        return False
    if error := torchvision_error(device):
        warn(
            f"torchvision cannot run NMS on {device} ({error}), so NMS runs on the CPU, which is slower. "
            "Install torch and torchvision together, from one index: "
            f"{PYTHON} -m pip install --force-reinstall torch torchvision"
        )
    return not error


def torchvision_error(device: torch.device) -> str | None:
    import torch

    try:
        from torchvision.ops import nms

        nms(torch.ones(1, 4, device=device), torch.ones(1, device=device), 0.5)
    except (ImportError, RuntimeError, AttributeError, OSError) as error:  # a build for another torch raises any
        return str(error).strip().partition("\n")[0][:120]
    return None


def surviving_boxes(ranked_xyxy: Tensor, groups: Tensor, iou_thres: float, max_det: int) -> Tensor:
    """The places of the survivors among (n, 4) boxes, most confident first. Only boxes of one group are rivals."""
    import torch
    from torchvision.ops import batched_nms

    places = torch.arange(len(groups), device=groups.device)
    kept = places[:0]
    # A weaker box never removes a stronger one, so the work can stop once max_det have survived.
    for newcomers in places.split(BOXES_AT_ONCE):
        rivals = torch.cat([kept, newcomers])
        # In float64, because torchvision moves each group's boxes far aside, which would round them in float32.
        # Their places stand in for their scores, so that ties fall as they do on the CPU.
        kept = rivals[batched_nms(ranked_xyxy[rivals].double(), -rivals.double(), groups[rivals], iou_thres)]
        if len(kept) >= max_det:
            break
    return kept[:max_det]
