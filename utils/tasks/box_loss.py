"""Quality focal loss (arXiv 2006.04388) for classes and GIoU (arXiv 1902.09630) for boxes, in fp32."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.heads import Grid
from utils.tasks.box_assignment import Assignment, assign, overlaps, worth_computing

NORMALIZER = "normalizer"  # among a criterion's sums, the one that each loss is divided by


class Assigned:
    """A batch's outputs and targets, paired up: each cell that learns an object, with that object."""

    def __init__(
        self,
        outputs: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        assignment: Assignment,
        grids: Sequence[Grid],
    ) -> None:
        self.outputs, self.targets, self.assignment, self.grids = outputs, targets, assignment, grids
        batch_size, slot_count = targets["classes"].shape
        first_objects = torch.arange(batch_size, device=assignment.objects.device)[:, None] * slot_count
        # Cells and objects count through the batch.
        self._cells = worth_computing(assignment.quality.flatten() > 0)
        self._objects = (assignment.objects + first_objects).flatten()[self._cells]
        self.quality = assignment.quality.flatten()[self._cells]  # (cells,)

    def predicted(self, name: str) -> Tensor:  # (cells, ...)
        return self.outputs[name].flatten(0, 1)[self._cells]

    def truth(self, name: str) -> Tensor:  # (cells, ...)
        return self.targets[name].flatten(0, 1)[self._objects]


class ShapeLoss(NamedTuple):
    """The cells that learn an object's box learn its shape too."""

    sums: Callable[[Assigned], dict[str, Tensor]]
    weights: Mapping[str, float]  # of each of those sums


@dataclass(frozen=True)
class BoxCriterion:
    """A task's losses. It reads nothing back from the device. Shapes are as in `assign`."""

    box_weight: float = 1.0
    label_smoothing: float = 0.0
    classes_overlap: bool = False  # a labelled object may be of an unlabelled class too
    shape: ShapeLoss | None = None
    shape_gain: float = 1.0

    @property
    def weights(self) -> Mapping[str, float]:
        """Each loss's weight in the total. results.csv and a checkpoint list the losses in this order."""
        of_shape = self.shape.weights if self.shape else {}
        return {"box": self.box_weight, "cls": 1.0} | {name: of_shape[name] * self.shape_gain for name in of_shape}

    def __call__(
        self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor], grids: Sequence[Grid]
    ) -> dict[str, Tensor]:
        """From the model's training outputs: each loss summed over the batch, and the `NORMALIZER`.

        The caller divides, because the sums of all ranks and of all pieces of a batch are added up first.
        """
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
        assigned = Assigned(outputs, targets, assignment, grids)
        fit = giou(assigned.predicted("boxes_xyxy").T.contiguous(), assigned.truth("boxes_xyxy").T.contiguous())
        box_loss = ((1 - fit) * assigned.quality).sum()
        shape_losses = self.shape.sums(assigned) if self.shape else {}
        return {"box": box_loss, "cls": class_losses.sum(), **shape_losses, NORMALIZER: assignment.quality.sum()}

    def _settled_by_label(self, logits: Tensor, true_classes: Tensor, assignment: Assignment) -> Tensor:
        """(B, N, classes or 1). A cell on a fish also learns that it is no penguin, whatever its set labels."""
        has_object = assignment.quality[..., None] > 0
        if not self.classes_overlap:
            return has_object
        own_classes = true_classes.gather(1, assignment.objects)[..., None]
        return has_object & (own_classes == torch.arange(logits.shape[2], device=logits.device))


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


def giou(predicted_xyxy: Tensor, true_xyxy: Tensor) -> Tensor:
    """Of (4, n) boxes, pair by pair."""
    iou, union = overlaps(predicted_xyxy, true_xyxy)
    hull_sides = torch.maximum(predicted_xyxy[2:], true_xyxy[2:]) - torch.minimum(predicted_xyxy[:2], true_xyxy[:2])
    return iou - 1 + union / (hull_sides[0] * hull_sides[1] + 1e-7)
