"""Detection heads. Each gives boxes and class logits for every cell of its grids."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blocks import Activation, Conv, conv3x3

CLASS_PRIOR = 0.01
# Sizes are clamped on both sides below, because MindSpore Lite misreads a clamp that has only one.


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


class Cells(NamedTuple):
    """What every head gives, in fp32 whatever the precision."""

    boxes_xyxy: Tensor  # (B, N, 4) pixels
    class_logits: Tensor  # (B, N, classes)
    object_logits: Tensor | None = None  # (B, N, 1), where a score is objectness times class
    shapes: Mapping[str, Tensor] = MappingProxyType({})  # the outputs of a ShapeHead, which the model adds

    def scores(self) -> Tensor:
        scores = self.class_logits.sigmoid()
        return scores if self.object_logits is None else scores * self.object_logits.sigmoid()

    def logits(self) -> Tensor:
        """The logit of `scores`, with no rounding to 0 or 1 on the way."""
        if self.object_logits is None:
            return self.class_logits
        return -torch.logaddexp(functional.softplus(-self.object_logits) - self.class_logits, -self.object_logits)


class PredictsClasses(nn.Module):
    """For each anchor, a layer that gives classes has `rows_before_classes` other output rows, and then the classes."""

    class_layers: str  # the name of that layer, or of the list that holds those layers
    rows_before_classes = 0
    anchor_count = 1

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.class_count = class_count

    @torch.no_grad()
    def adopt_classes(self, weights: dict[str, Tensor], prefix: str, shared: Mapping[int, int], old_count: int) -> None:
        """Fit the class layers among another model's `weights` to ours. `shared` has its id for each of our classes."""
        new_rows, old_rows = self._rows(shared, self.class_count), self._rows(shared.values(), old_count)
        old_length = self.anchor_count * (self.rows_before_classes + old_count)
        for name, own in self.get_submodule(self.class_layers).named_parameters(f"{prefix}.{self.class_layers}"):
            old = weights.pop(name, None)
            if old is not None and old.shape == (old_length, *own.shape[1:]):
                weights[name] = own.clone()
                weights[name][new_rows] = old[old_rows].to(own)

    def _rows(self, class_ids: Iterable[int], class_count: int) -> list[int]:
        """In a layer for `class_count` classes: the rows of these classes, and the rows that are no class's."""
        first_class = self.rows_before_classes
        rows = [*range(first_class), *(first_class + class_id for class_id in class_ids)]
        return [anchor * (first_class + class_count) + row for anchor in range(self.anchor_count) for row in rows]


class BaseHead(PredictsClasses):
    def __init__(self, strides: Sequence[int], class_count: int) -> None:
        super().__init__(class_count)
        self.strides = tuple(strides)

    @torch.no_grad()
    def raise_last_classes(self, count: int) -> None:
        """A new head shares each object's score among all its classes. These get the share that they would alone."""
        for layer in getattr(self, self.class_layers) if count else ():
            layer.bias.view(self.anchor_count, -1)[:, -count:] += math.log(self.class_count / max(count, 3))

    @property
    def grid_strides(self) -> list[int]:
        return [stride for stride in self.strides for _ in range(self.anchor_count)]

    def grids(self, height: int, width: int) -> list[Grid]:
        return [Grid(height // stride, width // stride, stride) for stride in self.grid_strides]


class Head(BaseHead):
    """Anchor-free: each cell gives an offset to the object's centre, its log size, and one logit per class."""

    class_layers = "outputs"
    rows_before_classes = 4

    def __init__(self, inputs: Sequence[int], strides: Sequence[int], class_count: int) -> None:
        super().__init__(strides, class_count)
        biases = [0.0] * 4 + [math.log(CLASS_PRIOR / max(class_count, 3))] * class_count
        self.outputs = nn.ModuleList(output_layer(channels, biases) for channels in inputs)

    def forward(self, maps: list[Tensor]) -> Cells:
        boxes, logits = [], []
        for output, features, stride in zip(self.outputs, maps, self.strides, strict=True):
            raw = per_cell(output(features))  # (B, cells, 4 + classes)
            offsets, log_sizes, level_logits = raw.split([2, 2, self.class_count], 2)
            half_sides = (log_sizes * 0.5).clamp(-40, 6).exp() * (2 * stride)  # a new head guesses four cells wide
            boxes.append(_corners(_centers(features, stride, raw) + offsets * stride, half_sides))
            logits.append(level_logits)
        return Cells(torch.cat(boxes, 1), torch.cat(logits, 1))


class Detect(BaseHead):
    """YOLOv5's kind: each cell has several anchors, and each anchor a box near its own size, objectness and classes."""

    class_layers = "m"
    rows_before_classes = 5

    def __init__(
        self, inputs: Sequence[int], strides: Sequence[int], class_count: int, anchors: int | Sequence[Sequence[float]]
    ) -> None:
        super().__init__(strides, class_count)
        if isinstance(anchors, int):  # squares of 2 to 8 cells; an anchor reaches four times its side
            sides = [2 * 4 ** ((index + 0.5) / anchors) for index in range(anchors)]
            anchors = [[side * stride for side in sides for _ in ("width", "height")] for stride in strides]
        self.anchor_count = len(anchors[0]) // 2
        self.anchors: Tensor  # (levels, anchors, 2) pixels. The definition stores them.
        self.register_buffer("anchors", torch.tensor(anchors).float().view(len(strides), -1, 2), persistent=False)
        biases = [0.0] * 4 + [math.log(CLASS_PRIOR)] + [_class_given_object(class_count)] * class_count
        self.m = nn.ModuleList(output_layer(channels, biases * self.anchor_count) for channels in inputs)

    def forward(self, maps: list[Tensor]) -> Cells:
        boxes, classes, objects = [], [], []
        for output, features, stride, anchors in zip(self.m, maps, self.strides, self.anchors, strict=True):
            all_anchors = per_cell(output(features))
            centers = _centers(features, stride, all_anchors)
            for raw, anchor in zip(all_anchors.split(5 + self.class_count, 2), anchors, strict=True):
                offsets, sizes, object_logits, class_logits = raw.split([2, 2, 1, self.class_count], 2)
                half_sides = sizes.sigmoid().square() * (2 * anchor)
                boxes.append(_corners(centers + (offsets.sigmoid() - 0.5) * (2 * stride), half_sides))
                classes.append(class_logits)
                objects.append(object_logits)
        return Cells(torch.cat(boxes, 1), torch.cat(classes, 1), torch.cat(objects, 1))


class YoloxHead(BaseHead):
    """YOLOX's kind (Ge et al., arXiv 2107.08430): one branch for the classes, and one for the box and objectness."""

    class_layers = "cls_preds"

    def __init__(
        self,
        inputs: Sequence[int],
        strides: Sequence[int],
        class_count: int,
        channels: int,
        *,
        act: Activation,
        separable: bool,
    ) -> None:
        super().__init__(strides, class_count)

        def branch() -> nn.Module:
            return nn.Sequential(*(conv3x3(channels, channels, act=act, separable=separable) for _ in range(2)))

        def outputs(biases: list[float]) -> nn.ModuleList:
            return nn.ModuleList(output_layer(channels, biases) for _ in inputs)

        self.stems = nn.ModuleList(Conv(in_channels, channels, act=act) for in_channels in inputs)
        self.cls_convs = nn.ModuleList(branch() for _ in inputs)
        self.reg_convs = nn.ModuleList(branch() for _ in inputs)
        self.cls_preds = outputs([_class_given_object(class_count)] * class_count)
        self.reg_preds = outputs([0.5, 0.5, math.log(4), math.log(4)])
        self.obj_preds = outputs([math.log(CLASS_PRIOR)])

    def forward(self, maps: list[Tensor]) -> Cells:
        boxes, classes, objects = [], [], []
        for level, (features, stride) in enumerate(zip(maps, self.strides, strict=True)):
            shared = self.stems[level](features)
            for_boxes = self.reg_convs[level](shared)
            offsets, log_sizes = per_cell(self.reg_preds[level](for_boxes)).split([2, 2], 2)
            half_sides = log_sizes.clamp(-40, 10).exp() * (stride / 2)
            boxes.append(_corners(_centers(features, stride, offsets) + (offsets - 0.5) * stride, half_sides))
            classes.append(per_cell(self.cls_preds[level](self.cls_convs[level](shared))))
            objects.append(per_cell(self.obj_preds[level](for_boxes)))
        return Cells(torch.cat(boxes, 1), torch.cat(classes, 1), torch.cat(objects, 1))


def output_layer(inputs: int, biases: Sequence[float], deviation: float = 0.01) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, len(biases), 1)
    nn.init.normal_(layer.weight, std=deviation)
    layer.bias = nn.Parameter(torch.tensor(biases))
    return layer


def _class_given_object(class_count: int) -> float:
    """The logit of an even share, with one more share for 'none of them'."""
    return -math.log(class_count)


def per_cell(raw: Tensor) -> Tensor:
    """(B, fields, rows, columns) -> (B, cells, fields), in fp32."""
    return raw.permute(0, 2, 3, 1).flatten(1, 2).float()


def _centers(features: Tensor, stride: int, like: Tensor) -> Tensor:
    centers = Grid(features.shape[2], features.shape[3], stride).centers_xy(features.device)
    return centers.type_as(like)  # a TorchScript file has the CPU written into it, so it could not run on a GPU


def _corners(centers: Tensor, half_sides: Tensor) -> Tensor:
    return torch.cat([centers - half_sides, centers + half_sides], 2)
