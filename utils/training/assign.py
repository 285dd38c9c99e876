"""Dynamic label assignment with soft labels, after RTMDet (arXiv 2212.07784).

Each object looks only at a window of cells around its centre on each grid. So memory grows with objects times
window, not objects times cells, and nothing is read back from the device.

Shapes: B images, N cells, G padded objects, K candidate cells per object.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.heads import Grid

WINDOW = 5  # cells a side; beyond it the centre cost would rule a cell out anyway
MOST_CELLS = 13  # per object
OBJECTS_AT_ONCE = 16_384  # over the batch; about 100 MB
NEVER = 1e9


class Assignment(NamedTuple):
    objects: Tensor  # (B, N) which object each cell learns; 0 where `quality` is 0
    quality: Tensor  # (B, N) the soft class target: the cell's IoU with its object, or 0 for background


def overlaps(first_xyxy: Tensor, second_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and union area of boxes paired by broadcasting. Coordinates lie on the first axis: (4, ...)."""
    shared = (torch.minimum(first_xyxy[2:], second_xyxy[2:]) - torch.maximum(first_xyxy[:2], second_xyxy[:2])).clamp(
        min=0
    )
    first, second = first_xyxy[2:] - first_xyxy[:2], second_xyxy[2:] - second_xyxy[:2]
    intersection = shared[0] * shared[1]
    union = first[0] * first[1] + second[0] * second[1] - intersection + 1e-7
    return intersection / union, union


@torch.no_grad()
def assign(
    boxes: Tensor, logits: Tensor, grids: Sequence[Grid], true_boxes: Tensor, true_classes: Tensor
) -> Assignment:
    """boxes (B, N, 4) and logits (B, N, classes) against true_boxes (B, G, 4) and true_classes (B, G)."""
    batch_size, cell_count, _ = logits.shape
    step = max(OBJECTS_AT_ONCE // batch_size, 1)  # one crowded image makes G large for all of its batch
    parts = zip(true_boxes.split(step, 1), true_classes.split(step, 1), strict=True)
    claimed = [_claims(boxes, logits, grids, *part) for part in parts]
    cells, cost, iou = (torch.cat(each, 1) for each in zip(*claimed, strict=True))

    # A contested cell goes to the lowest cost, and a tie to the last claim.
    lowest = cost.new_full((batch_size, cell_count), NEVER).scatter_reduce_(1, cells, cost, "amin")
    won = (cost == lowest.gather(1, cells)) & (cost < NEVER)
    claims = torch.where(won, torch.arange(cost.shape[1], device=cost.device).float(), -1)  # MPS reduces no int64
    winner = claims.new_full((batch_size, cell_count), -1).scatter_reduce_(1, cells, claims, "amax")
    positive, winner = winner >= 0, winner.clamp(min=0).long()
    # The floor keeps a gradient for a cell whose box still misses its object.
    return Assignment(winner // MOST_CELLS, iou.gather(1, winner).clamp(min=0.05) * positive)


def _claims(
    boxes: Tensor, logits: Tensor, grids: Sequence[Grid], true_boxes: Tensor, true_classes: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cells that the objects want, their costs and their IoUs: (B, G * MOST_CELLS) each."""
    truth = true_boxes.permute(2, 0, 1).contiguous()[..., None]  # (4, B, G, 1)
    cells, distance, allowed = _candidates(grids, truth)  # (B, G, K) each
    allowed &= true_classes[..., None] >= 0
    flat_cells = cells.flatten(1)  # (B, G * K)

    predicted = boxes.permute(2, 0, 1).gather(2, flat_cells.expand(4, -1, -1)).view(4, *cells.shape)
    iou = overlaps(predicted, truth)[0] * allowed
    class_slots = cells * logits.shape[2] + true_classes.clamp(min=0)[..., None]
    logit = logits.flatten(1).gather(1, class_slots.flatten(1)).view_as(cells)
    cost = (
        functional.binary_cross_entropy_with_logits(logit, iou, reduction="none") * (iou - logit.sigmoid()).square()
        - 3 * (iou + 1e-7).log()
        + ((distance - 3) * 2.302585).exp()  # 10^(d-3) decides while the predictions are still noise
    )
    cost = torch.where(allowed, cost, NEVER)

    # An object takes its cheapest cells: as many as its best IoUs add up to.
    wanted = iou.topk(MOST_CELLS, sorted=False).values.sum(-1, keepdim=True).floor().clamp(min=1)  # (B, G, 1)
    cost, picks = cost.topk(MOST_CELLS, largest=False)  # (B, G, MOST_CELLS)
    cost = torch.where(torch.arange(MOST_CELLS, device=cost.device) < wanted, cost, NEVER)
    return cells.gather(2, picks).flatten(1), cost.flatten(1), iou.gather(2, picks).flatten(1)


def _candidates(grids: Sequence[Grid], truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For truth (4, B, G, 1): each candidate's cell number, its distance in cells, and whether it may be chosen."""
    center, half_sides = (truth[:2] + truth[2:]) / 2, (truth[2:] - truth[:2]) / 2  # (2, B, G, 1) each
    steps = torch.arange(WINDOW, device=truth.device) - WINDOW // 2
    finest = min(grid.stride for grid in grids)
    cells, distances, allowed = [], [], []
    first_cell = 0
    for grid in grids:
        position = center / grid.stride
        index = position.floor().long() + steps  # (2, B, G, WINDOW) columns and rows
        offset = (index + 0.5 - position).abs()
        # A box smaller than a cell may hold no cell's centre, so on the finest grid each is a cell and a half wide.
        reach = (half_sides / grid.stride).clamp(min=0.75 if grid.stride == finest else 0)
        inside = (offset <= reach) & (index >= 0)
        columns, rows = index[0].clamp(0, grid.columns - 1), index[1].clamp(0, grid.rows - 1)
        in_x, in_y = inside[0] & (index[0] < grid.columns), inside[1] & (index[1] < grid.rows)
        cells.append((first_cell + rows[..., None] * grid.columns + columns[..., None, :]).flatten(2))
        distances.append(torch.hypot(offset[1, ..., None], offset[0, ..., None, :]).flatten(2))
        allowed.append((in_y[..., None] & in_x[..., None, :]).flatten(2))
        first_cell += grid.rows * grid.columns
    return torch.cat(cells, 2), torch.cat(distances, 2), torch.cat(allowed, 2)
