"""Binary cross-entropy of each mask, at a grid of points over its box. No mask is ever made at an image's size.

Shapes: B images, M masks in each, C prototypes, P points, L cells that learn a mask.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from models.heads import Grid
from utils.tasks.box_assignment import Assignment
from utils.tasks.box_loss import ShapeCriterion
from utils.tasks.sparse import worth_computing

LEARNING_CELLS = 5  # of an object's cells, the best; one of those is what NMS keeps


@dataclass(frozen=True)
class MaskCriterion(ShapeCriterion):
    shape_weights = (("mask", 2.5),)

    def shape_losses(
        self,
        outputs: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        assignment: Assignment,
        grids: Sequence[Grid],
    ) -> dict[str, Tensor]:
        has_mask = targets["has_mask"]  # (B, M)
        batch_size, mask_count = has_mask.shape
        rows = worth_computing(has_mask.flatten())

        def of_masks(values: Tensor) -> Tensor:  # (B, slots, ...) -> (masks, ...)
            return values[:, :mask_count].flatten(0, 1)[rows]

        # A ring of background around the box teaches a mask to end there, even if its box comes out too large.
        truth = functional.pad(of_masks(targets["masks"]).float(), (1, 1, 1, 1))  # (masks, side, side)
        images = of_masks(torch.arange(batch_size, device=truth.device)[:, None].expand(-1, mask_count))
        stride = min(grid.stride for grid in grids) / 2
        points = _prototypes_at(outputs["prototypes"], images, of_masks(targets["boxes_xyxy"]) / stride, truth.shape[1])

        cells, quality = (of_masks(values[..., :LEARNING_CELLS]) for values in assignment.by_object(targets["classes"]))
        coefficients = outputs["coefficients"].flatten(0, 1)[cells]  # (masks, L, C)
        logits = coefficients @ points.mT  # (masks, L, P)
        truth = truth.flatten(1)[:, None].expand_as(logits)
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(2)
        return {"mask": (losses * quality * of_masks(has_mask)[:, None]).sum()}


def _prototypes_at(prototypes: Tensor, images: Tensor, boxes_xyxy: Tensor, side: int) -> Tensor:
    """(masks, P, C): bilinear samples at `side` points a side, of which the outermost lie just outside each box.

    grid_sample would need each image's masks padded to one count.
    """
    _, channels, row_count, column_count = prototypes.shape
    shares = (torch.arange(side, device=prototypes.device) - 0.5) / (side - 2)

    def taps(start: Tensor, end: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        """The cell on each side of every point, and its weight. Both are (masks, side)."""
        position = (start[:, None] + shares * (end - start)[:, None] - 0.5).clamp(0, count - 1)
        before = position.long()
        return [(before, 1 - (position - before)), ((before + 1).clamp(max=count - 1), position - before)]

    left, top, right, bottom = boxes_xyxy.unbind(1)
    flat = prototypes.permute(0, 2, 3, 1).reshape(-1, channels)
    samples = flat.new_zeros(len(images) * side * side, channels)
    neighbours = product(taps(top, bottom, row_count), taps(left, right, column_count))
    for (rows, row_weights), (columns, column_weights) in neighbours:
        cells = ((images[:, None] * row_count + rows) * column_count)[:, :, None] + columns[:, None]
        weights = row_weights[:, :, None] * column_weights[:, None]
        samples.addcmul_(flat.index_select(0, cells.flatten()), weights.view(-1, 1))
    return samples.view(-1, side * side, channels)
