"""Quality focal loss (arXiv 2006.04388) for classes and GIoU (arXiv 1902.09630) for boxes, in fp32."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from models.heads import Grid
from utils.tasks.box_assignment import Assignment, assign, overlaps
from utils.tasks.sparse import worth_computing
from utils.tasks.task import NORMALIZER


@dataclass(frozen=True)
class BoxCriterion:
    """Shapes are as in `assign`."""

    box_weight: float = 1.0
    label_smoothing: float = 0.0

    @property
    def weights(self) -> Mapping[str, float]:
        return {"box": self.box_weight, "cls": 1.0}

    def __call__(
        self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor], grids: Sequence[Grid]
    ) -> dict[str, Tensor]:
        boxes, logits = outputs["boxes_xyxy"], outputs["logits"]
        true_boxes, true_classes = targets["boxes_xyxy"], targets["classes"]
        assignment = assign(boxes, logits, grids, true_boxes, true_classes)
        class_losses = _class_losses(logits, true_classes, assignment, self.label_smoothing)
        if "ignored_xyxy" in targets:  # a cell there is not taken for background, but may still learn an object
            is_ignored = _cells_inside(targets["ignored_xyxy"], grids) & (assignment.quality == 0)
            class_losses = class_losses.masked_fill(is_ignored[..., None], 0)
        box_loss = _box_loss(boxes, true_boxes, assignment)
        return {"box": box_loss, "cls": class_losses.sum(), NORMALIZER: assignment.quality.sum()}


def _class_losses(logits: Tensor, true_classes: Tensor, assignment: Assignment, smoothing: float) -> Tensor:
    classes = true_classes.gather(1, assignment.objects).clamp(min=0)  # (B, N)
    quality = assignment.quality[..., None]  # (B, N, 1)
    soft_labels = torch.zeros_like(logits).scatter_(2, classes[..., None], quality)  # (B, N, classes)
    if smoothing:
        soft_labels = soft_labels * (1 - smoothing) + quality * (smoothing / 2)
    entropy = functional.binary_cross_entropy_with_logits(logits, soft_labels, reduction="none")
    return entropy * (soft_labels - logits.sigmoid()).square()


def _cells_inside(boxes: Tensor, grids: Sequence[Grid]) -> Tensor:
    """(B, G, 4) -> (B, N): whether each cell's centre lies in any of its image's boxes."""
    left, top, right, bottom = boxes[..., None].unbind(2)  # (B, G, 1) each
    inside = []
    for grid in grids:
        x, y = ((torch.arange(count, device=boxes.device) + 0.5) * grid.stride for count in (grid.columns, grid.rows))
        in_columns, in_rows = (x > left) & (x < right), (y > top) & (y < bottom)
        inside.append((in_rows.mT.float() @ in_columns.float()).flatten(1) > 0)
    return torch.cat(inside, 1)


def _box_loss(boxes: Tensor, true_boxes: Tensor, assignment: Assignment) -> Tensor:
    batch_size, slot_count = true_boxes.shape[:2]
    first_objects = torch.arange(batch_size, device=boxes.device)[:, None] * slot_count
    objects = (assignment.objects + first_objects).flatten()  # (B * N,), counted through the batch
    quality = assignment.quality.flatten()
    cells = worth_computing(quality > 0)
    predicted = boxes.flatten(0, 1)[cells].T.contiguous()  # (4, cells)
    truth = true_boxes.flatten(0, 1)[objects[cells]].T.contiguous()

    iou, union = overlaps(predicted, truth)
    hull_sides = torch.maximum(predicted[2:], truth[2:]) - torch.minimum(predicted[:2], truth[:2])
    giou = iou - 1 + union / (hull_sides[0] * hull_sides[1] + 1e-7)
    return ((1 - giou) * quality[cells]).sum()
