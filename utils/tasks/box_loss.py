"""Quality focal loss (arXiv 2006.04388) for classes and GIoU (arXiv 1902.09630) for boxes, in fp32."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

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
    classes_overlap: bool = field(default=False, kw_only=True)  # a labelled object may be of an unlabelled class too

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
        if "unlabelled" in targets:
            is_unknown = _unlabelled(targets, grids) & ~self._settled_by_label(logits, true_classes, assignment)
            class_losses = class_losses.masked_fill(is_unknown, 0)
        if "ignored_xyxy" in targets:  # a cell there is not taken for background, but may still learn an object
            is_ignored = cells_inside(targets["ignored_xyxy"], grids) & (assignment.quality == 0)
            class_losses = class_losses.masked_fill(is_ignored[..., None], 0)
        box_loss = _box_loss(boxes, true_boxes, assignment)
        shape_losses = self.shape_losses(outputs, targets, assignment, grids)
        return {"box": box_loss, "cls": class_losses.sum(), **shape_losses, NORMALIZER: assignment.quality.sum()}

    def _settled_by_label(self, logits: Tensor, true_classes: Tensor, assignment: Assignment) -> Tensor:
        """(B, N, classes or 1). A cell on a fish also learns that it is no penguin, whatever its set labels."""
        has_object = assignment.quality[..., None] > 0
        if not self.classes_overlap:
            return has_object
        own_classes = true_classes.gather(1, assignment.objects)[..., None]
        return has_object & (own_classes == torch.arange(logits.shape[2], device=logits.device))

    def shape_losses(
        self,
        outputs: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        assignment: Assignment,
        grids: Sequence[Grid],
    ) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class ShapeCriterion(BoxCriterion):
    """The cells that learn an object's box learn its shape too."""

    shape_gain: float = 1.0
    shape_weights: ClassVar[tuple[tuple[str, float], ...]]  # of each of `shape_losses`

    @property
    def weights(self) -> Mapping[str, float]:
        return {**super().weights, **{name: weight * self.shape_gain for name, weight in self.shape_weights}}


def _class_losses(logits: Tensor, true_classes: Tensor, assignment: Assignment, smoothing: float) -> Tensor:
    classes = true_classes.gather(1, assignment.objects).clamp(min=0)  # (B, N)
    quality = assignment.quality[..., None]  # (B, N, 1)
    soft_labels = torch.zeros_like(logits).scatter_(2, classes[..., None], quality)  # (B, N, classes)
    if smoothing:
        soft_labels = soft_labels * (1 - smoothing) + quality * (smoothing / 2)
    entropy = functional.binary_cross_entropy_with_logits(logits, soft_labels, reduction="none")
    return entropy * (soft_labels - logits.sigmoid()).square()


def cells_inside(boxes: Tensor, grids: Sequence[Grid]) -> Tensor:
    """(B, G, 4) -> (B, N): whether each cell's centre lies in any of its image's boxes."""
    left, top, right, bottom = boxes[..., None].unbind(2)  # (B, G, 1) each
    inside = []
    for grid in grids:
        x, y = ((torch.arange(count, device=boxes.device) + 0.5) * grid.stride for count in (grid.columns, grid.rows))
        in_columns, in_rows = (x > left) & (x < right), (y > top) & (y < bottom)
        inside.append((in_rows.mT.float() @ in_columns.float()).flatten(1) > 0)
    return torch.cat(inside, 1)


def _unlabelled(targets: Mapping[str, Tensor], grids: Sequence[Grid]) -> Tensor:
    """(B, N, classes): whether each cell shows an image whose set does not label each class."""
    windows = targets["patches_xyxy"][:, None]  # (B, 1, P, 4)
    centers = torch.cat([grid.centers_xy(windows.device) for grid in grids])[:, None]  # (N, 1, 2)
    in_patches = ((centers >= windows[..., :2]) & (centers < windows[..., 2:])).all(3)  # (B, N, P)
    return in_patches.float() @ targets["unlabelled"].float() > 0


def learning_cells(assignment: Assignment, slot_count: int) -> tuple[Tensor | slice, Tensor, Tensor]:
    """The cells that have an object, those objects, and the cells' quality. Both count through the batch."""
    first_objects = torch.arange(len(assignment.objects), device=assignment.objects.device)[:, None] * slot_count
    objects, quality = (assignment.objects + first_objects).flatten(), assignment.quality.flatten()
    cells = worth_computing(quality > 0)
    return cells, objects[cells], quality[cells]


def giou(predicted_xyxy: Tensor, true_xyxy: Tensor) -> Tensor:
    """Of (4, n) boxes, pair by pair."""
    iou, union = overlaps(predicted_xyxy, true_xyxy)
    hull_sides = torch.maximum(predicted_xyxy[2:], true_xyxy[2:]) - torch.minimum(predicted_xyxy[:2], true_xyxy[:2])
    return iou - 1 + union / (hull_sides[0] * hull_sides[1] + 1e-7)


def _box_loss(boxes: Tensor, true_boxes: Tensor, assignment: Assignment) -> Tensor:
    cells, objects, quality = learning_cells(assignment, true_boxes.shape[1])
    predicted = boxes.flatten(0, 1)[cells].T.contiguous()  # (4, cells)
    truth = true_boxes.flatten(0, 1)[objects].T.contiguous()
    return ((1 - giou(predicted, truth)) * quality).sum()
