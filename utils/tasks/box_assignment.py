"""Dynamic label assignment with soft labels, after RTMDet (arXiv 2212.07784).

Each object looks only at a window of cells around its centre on each grid. So memory grows with objects times
window, not objects times cells, and nothing is read back from the device.

Shapes: B images, N cells, G padded objects per image, M objects of the whole batch, K candidate cells per object.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.heads import Grid

WINDOW = 5  # cells a side; beyond it the centre cost would rule a cell out anyway
MOST_CELLS = 13  # per object
OBJECTS_AT_ONCE = 16_384  # about 100 MB
NEVER = 1e9  # the cost of a cell that an object cannot have
LN_10 = 2.302585


class Assignment(NamedTuple):
    objects: Tensor  # (B, N) which object each cell learns; 0 where `quality` is 0
    quality: Tensor  # (B, N) the soft class target: the cell's IoU with its object, or 0 for background
    # The same, by object: the slots (M,) and the cells (M, MOST_CELLS) of the batch, best first, and which it has won.
    slots: Tensor
    wanted_cells: Tensor
    won: Tensor

    def by_object(self, true_classes: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's cells and their quality, both (B, G, MOST_CELLS). The quality is 0 where it has no cell."""
        quality = self.quality.flatten()[self.wanted_cells] * self.won

        def by_slot(values: Tensor) -> Tensor:
            blank = values.new_zeros(true_classes.numel(), MOST_CELLS)
            blank[self.slots] = values
            return blank.view(*true_classes.shape, MOST_CELLS)

        return by_slot(self.wanted_cells), by_slot(quality)


def worth_computing(mask: Tensor) -> Tensor | slice:
    """An index into a flat tensor that covers `mask`. The caller must give no weight to places outside the mask.

    Most label slots are padding and most cells are background, so a CPU takes only the marked places. Any other
    device takes all, since finding them would make the host wait, and a graph needs fixed shapes.
    """
    if mask.is_cpu and not torch.compiler.is_compiling():
        return mask.nonzero()[:, 0]
    return slice(None)


def overlaps(first_xyxy: Tensor, second_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and union area of boxes paired by broadcasting. Coordinates lie on the first axis: (4, ...)."""
    top_left = torch.maximum(first_xyxy[:2], second_xyxy[:2])
    bottom_right = torch.minimum(first_xyxy[2:], second_xyxy[2:])
    shared = (bottom_right - top_left).clamp(min=0)
    first, second = first_xyxy[2:] - first_xyxy[:2], second_xyxy[2:] - second_xyxy[:2]
    intersection = shared[0] * shared[1]
    union = first[0] * first[1] + second[0] * second[1] - intersection + 1e-7
    return intersection / union, union


@torch.no_grad()
def assign(
    boxes: Tensor, logits: Tensor, grids: Sequence[Grid], true_boxes: Tensor, true_classes: Tensor
) -> Assignment:
    """boxes (B, N, 4) and logits (B, N, classes) against true_boxes (B, G, 4) and true_classes (B, G)."""
    batch_size, slots = true_classes.shape
    is_object = true_classes.flatten() >= 0  # and not padding
    numbers = torch.arange(batch_size * slots, device=logits.device)[worth_computing(is_object)]
    claimed = [_claims(boxes, logits, grids, true_boxes, true_classes, part) for part in numbers.split(OBJECTS_AT_ONCE)]
    cells, cost, iou = (torch.cat(parts) for parts in zip(*claimed, strict=True))  # (M, MOST_CELLS) each

    def per_cell(values: Tensor, start: float, reduction: str) -> Tensor:  # -> (B * N,)
        blank = values.new_full((batch_size * logits.shape[1],), start)
        return blank.scatter_reduce_(0, cells.flatten(), values.flatten(), reduction)

    # A contested cell goes to the lowest cost, and a tie to the later object.
    won = (cost == per_cell(cost, NEVER, "amin")[cells]) & (cost < NEVER)
    slot = (numbers % slots).float()[:, None]  # MPS reduces no int64
    objects = per_cell(torch.where(won, slot, 0), 0, "amax")
    # The floor keeps a gradient for a cell whose box still misses its object.
    won &= objects[cells] == slot
    quality = per_cell(torch.where(won, iou.clamp(min=0.05), 0), 0, "amax")
    return Assignment(objects.long().view(batch_size, -1), quality.view(batch_size, -1), numbers, cells, won)


def _claims(
    boxes: Tensor, logits: Tensor, grids: Sequence[Grid], true_boxes: Tensor, true_classes: Tensor, numbers: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cells that these objects want, their costs and their IoUs. Objects and cells count through the batch."""
    truth = true_boxes.flatten(0, 1)[numbers].T.contiguous()[..., None]  # (4, M, 1)
    classes = true_classes.flatten()[numbers, None]  # (M, 1)
    cells, distance, allowed = _candidates(grids, truth)  # (M, K) each
    cells += (numbers // true_classes.shape[1] * logits.shape[1])[:, None]
    allowed &= classes >= 0

    predicted = boxes.flatten(0, 1).T.gather(1, cells.view(1, -1).expand(4, -1)).view(4, *cells.shape)
    iou = overlaps(predicted, truth)[0] * allowed
    logit = logits.flatten().gather(0, (cells * logits.shape[2] + classes.clamp(min=0)).flatten()).view_as(cells)
    cost = (
        functional.binary_cross_entropy_with_logits(logit, iou, reduction="none") * (iou - logit.sigmoid()).square()
        - 3 * (iou + 1e-7).log()
        + ((distance - 3) * LN_10).exp()  # 10^(d-3) decides while the predictions are still noise
    )
    cost = torch.where(allowed, cost, NEVER)

    # An object takes its cheapest cells: as many as its best IoUs add up to.
    wanted = iou.topk(MOST_CELLS, sorted=False).values.sum(-1, keepdim=True).floor().clamp(min=1)  # (M, 1)
    cost, picks = cost.topk(MOST_CELLS, largest=False)  # (M, MOST_CELLS)
    cost = torch.where(torch.arange(MOST_CELLS, device=cost.device) < wanted, cost, NEVER)
    return cells.gather(1, picks), cost, iou.gather(1, picks)


def _candidates(grids: Sequence[Grid], truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For truth (4, M, 1): each candidate's cell number, its distance in cells, and whether it may be chosen."""
    center, half_sides = (truth[:2] + truth[2:]) / 2, (truth[2:] - truth[:2]) / 2  # (2, M, 1) each
    steps = torch.arange(WINDOW, device=truth.device) - WINDOW // 2
    finest = min(grid.stride for grid in grids)
    cells, distances, allowed = [], [], []
    first_cell = 0
    for grid in grids:
        position = center / grid.stride
        index = position.floor().long() + steps  # (2, M, WINDOW) columns and rows
        offset = (index + 0.5 - position).abs()
        # A box smaller than a cell may hold no cell's centre, so on the finest grid each is a cell and a half wide.
        reach = (half_sides / grid.stride).clamp(min=0.75 if grid.stride == finest else 0)
        inside = (offset <= reach) & (index >= 0)
        columns, rows = index[0].clamp(0, grid.columns - 1), index[1].clamp(0, grid.rows - 1)
        in_x, in_y = inside[0] & (index[0] < grid.columns), inside[1] & (index[1] < grid.rows)
        cells.append((first_cell + rows[..., None] * grid.columns + columns[..., None, :]).flatten(1))
        distances.append(torch.hypot(offset[1, ..., None], offset[0, ..., None, :]).flatten(1))
        allowed.append((in_y[..., None] & in_x[..., None, :]).flatten(1))
        first_cell += grid.rows * grid.columns
    return torch.cat(cells, 1), torch.cat(distances, 1), torch.cat(allowed, 1)
