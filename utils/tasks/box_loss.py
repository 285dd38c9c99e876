"""Quality focal loss (arXiv 2006.04388) for classes and GIoU (arXiv 1902.09630) for boxes, in fp32."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from models.heads import Grid
from utils.tasks.box_assignment import assign, overlaps
from utils.tasks.sparse import worth_computing


def detection_loss(
    boxes: Tensor, logits: Tensor, grids: Sequence[Grid], true_boxes: Tensor, true_classes: Tensor, smoothing: float = 0
) -> Tensor:
    """-> (3,) sums: the box loss, the class loss, and the quality that both are to be divided by.

    The caller divides, because the sums of all ranks and pieces of a batch add up first. Shapes are as in `assign`.
    """
    objects, quality = assign(boxes, logits, grids, true_boxes, true_classes)  # (B, N) each

    classes = true_classes.gather(1, objects).clamp(min=0)
    targets = torch.zeros_like(logits).scatter_(2, classes[..., None], quality[..., None])  # (B, N, classes)
    if smoothing:
        targets = targets * (1 - smoothing) + quality[..., None] * (smoothing / 2)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    class_loss = (entropy * (targets - logits.sigmoid()).square()).sum()

    cells = worth_computing(quality.flatten() > 0)
    numbers = objects + torch.arange(len(objects), device=objects.device)[:, None] * true_boxes.shape[1]
    predicted = boxes.flatten(0, 1)[cells].T.contiguous()  # (4, cells)
    truth = true_boxes.flatten(0, 1)[numbers.flatten()[cells]].T.contiguous()
    iou, union = overlaps(predicted, truth)
    hull_sides = torch.maximum(predicted[2:], truth[2:]) - torch.minimum(predicted[:2], truth[:2])
    giou = iou - 1 + union / (hull_sides[0] * hull_sides[1] + 1e-7)
    box_loss = ((1 - giou) * quality.flatten()[cells]).sum()
    return torch.stack([box_loss, class_loss, quality.sum()])
