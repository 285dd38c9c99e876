"""Our box geometry, for tensors. torchvision has the same, but takes seconds and 200 MB to import."""

import numpy as np
import torch
from torch import Tensor

from utils.core.geometry.boxes import clip_boxes, overlaps
from utils.inference.nms import Nms


def box_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    return torch.from_numpy(overlaps(first_xyxy.numpy(), second_xyxy.numpy()))


def clipped(boxes_xyxy: Tensor, size: tuple[int, int]) -> Tensor:
    return torch.from_numpy(clip_boxes(boxes_xyxy.numpy(), size)).float()


def survivors(boxes_xyxy: Tensor, scores: Tensor, iou: float, most: int) -> Tensor:
    """The rows that NMS keeps, best first. A box with no area is dropped."""
    rows, _ = Nms(0, iou, most).select(boxes_xyxy.numpy(), scores.numpy()[:, None])
    return torch.from_numpy(rows.astype(np.int64))


def sides_of(boxes_xyxy: Tensor) -> Tensor:
    """Never so small that they could not be divided by."""
    return (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).clamp(min=2)
