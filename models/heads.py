"""Detection heads. Each gives boxes and class logits for every cell of its grids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

CLASS_PRIOR = 0.01


@dataclass(frozen=True)
class Grid:
    """One level's cells. A head's outputs run grid by grid, and row by row within a grid."""

    rows: int
    columns: int
    stride: int

    def centers_xy(self, device: torch.device) -> Tensor:
        """(rows * columns, 2), in pixels."""
        x, y = (torch.arange(count, device=device) for count in (self.columns, self.rows))
        return (torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).view(-1, 2) + 0.5) * self.stride


class Head(nn.Module):
    """Anchor-free: each cell gives an offset to the object's centre, its log size, and one logit per class."""

    def __init__(self, inputs: Sequence[int], strides: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.strides = tuple(strides)
        outputs = [nn.Conv2d(channels, 4 + class_count, 1) for channels in inputs]
        for output in outputs:
            assert output.bias is not None
            nn.init.normal_(output.weight, std=0.01)
            nn.init.zeros_(output.bias[:4])
            nn.init.constant_(output.bias[4:], math.log(CLASS_PRIOR / max(class_count, 3)))
        self.outputs = nn.ModuleList(outputs)

    def grids(self, height: int, width: int) -> list[Grid]:
        return [Grid(height // stride, width // stride, stride) for stride in self.strides]

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """-> boxes (B, N, 4) as xyxy pixels and logits (B, N, classes), both fp32 whatever the precision."""
        boxes, logits = [], []
        for output, features, stride in zip(self.outputs, maps, self.strides, strict=True):
            raw = output(features).permute(0, 2, 3, 1).flatten(1, 2).float()  # (B, cells, 4 + classes)
            offsets, log_sizes, level_logits = raw.split([2, 2, raw.shape[2] - 4], 2)
            centers = Grid(features.shape[2], features.shape[3], stride).centers_xy(raw.device) + offsets * stride
            half_sides = (log_sizes * 0.5).clamp(max=6).exp() * (2 * stride)  # a new head guesses four cells wide
            boxes.append(torch.cat([centers - half_sides, centers + half_sides], 2))
            logits.append(level_logits)
        return torch.cat(boxes, 1), torch.cat(logits, 1)
