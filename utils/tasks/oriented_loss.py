"""The loss of an oriented box, from the outputs that `OrientedHead` explains. Nothing in it jumps as a box turns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from models.heads import Grid
from utils.tasks.box_assignment import Assignment
from utils.tasks.box_loss import ShapeCriterion, giou, learning_cells

SMALLEST_SIDE = 0.1  # pixels; padding has none


@dataclass(frozen=True)
class OrientedCriterion(ShapeCriterion):
    shape_weights = (("side", 1.5), ("angle", 0.5))

    def shape_losses(
        self,
        outputs: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        assignment: Assignment,
        grids: Sequence[Grid],
    ) -> dict[str, Tensor]:
        cells, objects, quality = learning_cells(assignment, targets["classes"].shape[1])

        def predicted(name: str) -> Tensor:  # (fields, cells)
            return outputs[name].flatten(0, 1)[cells].T

        x, y, width, height, angle = targets["xywhr"].flatten(0, 1)[objects].T
        true_sides = torch.stack([width, height]).clamp(min=SMALLEST_SIDE)
        stretch_along, stretch_across = _turned_back(predicted("stretch"), 2 * angle)

        # The sides and the centre are judged by GIoU along the true box's own axes, as if the angle were right.
        hull = predicted("boxes_xyxy")
        center = _turned_back((hull[:2] + hull[2:]) / 2 - torch.stack([x, y]), angle)
        half_sides = (predicted("log_side") + torch.stack([stretch_along, -stretch_along])).clamp(max=10).exp() / 2
        fit = giou(torch.cat([center - half_sides, center + half_sides]), torch.cat([-true_sides, true_sides]) / 2)

        turn_along, turn_across = _turned_back(predicted("turn"), 4 * angle)
        angle_errors = turn_across.abs() + (1 - turn_along).abs() / 2 + 2 * stretch_across.abs()
        return {"side": ((1 - fit) * quality).sum(), "angle": (angle_errors * quality).sum()}


def _turned_back(vectors: Tensor, angle: Tensor) -> Tensor:
    """(2, n): each vector's parts along and across the direction `angle`."""
    (x, y), cos, sin = vectors, angle.cos(), angle.sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin])
