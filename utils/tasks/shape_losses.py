"""The losses of masks, oriented boxes and keypoints."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from utils.core.geometry.keypoints import NOT_LABELLED
from utils.tasks.box_assignment import worth_computing
from utils.tasks.box_loss import Assigned, ShapeLoss, giou

LEARNING_CELLS = 5  # of an object's cells, the best learn its mask; one of those is what NMS keeps
SMALLEST_SIDE = 0.1  # pixels of an oriented box; padding has none
# Of the object's size. A point's loss is linear in nearer misses, and logarithmic in further ones. OKS itself would
# give no gradient to a point that is far off, as all are at first.
NEAR_MISS = 0.2


def mask_losses(assigned: Assigned) -> dict[str, Tensor]:
    """Binary cross-entropy of each mask, at a grid of points over its box. No mask is ever made at an image's size.

    Shapes: B images, M masks in each, C prototypes, P points, L cells that learn a mask.
    """
    outputs, targets, assignment = assigned.outputs, assigned.targets, assigned.assignment
    has_mask = targets["has_mask"]  # (B, M)
    batch_size, mask_count = has_mask.shape
    rows = worth_computing(has_mask.flatten())

    def of_masks(values: Tensor) -> Tensor:  # (B, slots, ...) -> (masks, ...)
        return values[:, :mask_count].flatten(0, 1)[rows]

    # A ring of background around the box teaches a mask to end there, even if its box comes out too large.
    truth = functional.pad(of_masks(targets["masks"]).float(), (1, 1, 1, 1))  # (masks, side, side)
    images = of_masks(torch.arange(batch_size, device=truth.device)[:, None].expand(-1, mask_count))
    stride = min(grid.stride for grid in assigned.grids) / 2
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


def oriented_losses(assigned: Assigned) -> dict[str, Tensor]:
    """From the outputs that `OrientedHead` explains. Nothing in them jumps as a box turns."""
    x, y, width, height, angle = assigned.truth("xywhr").T
    true_sides = torch.stack([width, height]).clamp(min=SMALLEST_SIDE)
    stretch_along, stretch_across = _turned_back(assigned.predicted("stretch").T, 2 * angle)

    # The sides and the centre are judged by GIoU along the true box's own axes, as if the angle were right.
    hull = assigned.predicted("boxes_xyxy").T
    center = _turned_back((hull[:2] + hull[2:]) / 2 - torch.stack([x, y]), angle)
    log_sides = assigned.predicted("log_side").T + torch.stack([stretch_along, -stretch_along])
    half_sides = log_sides.clamp(max=10).exp() / 2
    fit = giou(torch.cat([center - half_sides, center + half_sides]), torch.cat([-true_sides, true_sides]) / 2)

    turn_along, turn_across = _turned_back(assigned.predicted("turn").T, 4 * angle)
    angle_errors = turn_across.abs() + (1 - turn_along).abs() / 2 + 2 * stretch_across.abs()
    return {"side": ((1 - fit) * assigned.quality).sum(), "angle": (angle_errors * assigned.quality).sum()}


def _turned_back(vectors: Tensor, angle: Tensor) -> Tensor:
    """(2, n): each vector's parts along and across the direction `angle`."""
    (x, y), cos, sin = vectors, angle.cos(), angle.sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin])


def keypoint_losses(assigned: Assigned) -> dict[str, Tensor]:
    """How far each labelled point is off, for its object's size, and whether each point is labelled at all."""
    truth, boxes = assigned.truth("keypoints"), assigned.truth("boxes_xyxy")
    is_labelled = (truth[..., 2] > NOT_LABELLED).float()  # (cells, K)
    counts = is_labelled.sum(1)
    quality = assigned.quality * (counts > 0)  # an object with no labelled point says nothing of its points

    sizes = (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True).sqrt().clamp(min=1)
    offsets = assigned.predicted("points") - truth[..., :2]
    distances = (offsets.square().sum(2) + 1e-6).sqrt() / sizes
    point_losses = ((distances / NEAR_MISS).log1p() * is_labelled).sum(1) / counts.clamp(min=1)
    logits = assigned.predicted("point_logits")[..., 0]
    seen_losses = functional.binary_cross_entropy_with_logits(logits, is_labelled, reduction="none").mean(1)
    return {"point": (point_losses * quality).sum(), "seen": (seen_losses * quality).sum()}


SHAPE_LOSSES = {
    "masks": ShapeLoss(mask_losses, {"mask": 2.5}),
    "oriented": ShapeLoss(oriented_losses, {"side": 1.5, "angle": 0.5}),
    "keypoints": ShapeLoss(keypoint_losses, {"point": 2.0, "seen": 0.5}),
}
