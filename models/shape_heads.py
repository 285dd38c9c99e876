"""What a detector gives beside each cell's box: a mask's coefficients, an oriented box, or keypoints.

Each reads the same feature maps as the box head, whatever kind that is, so any start can learn any task.
Shapes: B images, N cells, K keypoints.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blocks import Conv, activation_named, conv3x3
from models.definition import Definition
from models.heads import output_layer, per_cell
from utils.core.geometry.task_spec import TaskSpec

PROTOTYPES = 16
NARROWEST_TOWER = 32  # channels
SMALLEST_SIDE = 1e-2  # pixels
Maps = Mapping[int, Tensor]  # by layer
Named = dict[str, Tensor]


class ShapeHead(nn.Module):
    def __init__(self, definition: Definition, anchor_count: int) -> None:
        super().__init__()
        head = definition.layers[-1]
        self.levels = head.sources
        self.sources = set(self.levels)  # the layers whose maps it reads
        self._anchor_count = anchor_count
        self._widths = [layer.channels for layer in definition.inputs(head)]
        # The layers before our own Head are its towers. Other families' heads sit on the neck itself.
        self.towers = nn.ModuleList(nn.Identity() for _ in self.levels)
        if head.module != "Head":
            act, width = activation_named(definition.activation), max(min(self._widths), NARROWEST_TOWER)
            towers = [conv3x3(channels, width, act=act, separable=definition.separable) for channels in self._widths]
            self.towers, self._widths = nn.ModuleList(towers), [width] * len(towers)

    def forward(self, maps: Maps, boxes_xyxy: Tensor) -> Named:
        """The outputs that the losses take. `boxes_xyxy` (B, N, 4) is the box head's."""
        raise NotImplementedError

    def for_inference(self, boxes_xyxy: Tensor, outputs: Named) -> Named:
        """The outputs that a back end gives: `boxes_xyxy`, each cell's further `fields` (B, N, F), and any others."""
        raise NotImplementedError

    def _output_layers(self, biases: list[float]) -> nn.ModuleList:
        return nn.ModuleList(output_layer(width, biases) for width in self._widths)

    def _per_cell(self, layers: nn.ModuleList, maps: Maps) -> Tensor:
        """(B, N, fields). The anchors of one cell share theirs."""
        levels = zip(layers, self.towers, self.levels, strict=True)
        raw = [per_cell(layer(tower(maps[source]))) for layer, tower, source in levels]
        return torch.cat([level for level in raw for _ in range(self._anchor_count)], 1)


class MaskHead(ShapeHead):
    """After YOLACT (arXiv 1904.02689): a mask's logits are its cell's mix of maps that all objects share."""

    def __init__(self, definition: Definition, anchor_count: int) -> None:
        super().__init__(definition, anchor_count)
        layers, act = definition.layers, activation_named(definition.activation)
        self._coarse = min(self.levels, key=lambda source: layers[source].stride)
        coarse = layers[self._coarse]
        width = max(coarse.channels // 2, PROTOTYPES)
        self.context = conv3x3(coarse.channels, width, act=act, separable=definition.separable)
        # The last layer at twice the resolution, if there is one, knows where the edges are.
        finer = [index for index, layer in enumerate(layers) if 2 * layer.stride == coarse.stride]
        self._fine = [index for index in finer if layers[index].module != "Timm"][-1:]
        self.sources |= set(self._fine)
        self.edges = nn.ModuleList(Conv(layers[index].channels, width, act=act) for index in self._fine)
        self.refine = conv3x3(width, width, act=act, separable=True)
        # A new model's mask is its whole box: the first prototype starts as 1, and so does its coefficient.
        first_only = [1.0] + [0.0] * (PROTOTYPES - 1)
        self.to_prototypes = output_layer(width, first_only, deviation=width**-0.5)
        self.to_coefficients = self._output_layers(first_only)

    def forward(self, maps: Maps, boxes_xyxy: Tensor) -> Named:
        features = functional.interpolate(self.context(maps[self._coarse]), scale_factor=2.0, mode="bilinear")
        for layer, source in zip(self.edges, self._fine, strict=True):
            features = features + layer(maps[source])
        prototypes = self.to_prototypes(self.refine(features)).float()  # (B, PROTOTYPES, rows, columns)
        return {"coefficients": self._per_cell(self.to_coefficients, maps), "prototypes": prototypes}

    def for_inference(self, boxes_xyxy: Tensor, outputs: Named) -> Named:
        return {"boxes_xyxy": boxes_xyxy, "fields": outputs["coefficients"], "prototypes": outputs["prototypes"]}


class OrientedHead(ShapeHead):
    """The box head gives the hull, and with it the centre. This gives three things that never jump as a box turns.

    `log_side` is the logarithm of the mean side. `stretch` points at twice the longer side's angle, and its length is
    half the logarithm of the sides' ratio, so a square's is zero. `turn` points at four times the angle, which is the
    same for all four sides, and so tells a square's angle too.
    """

    def __init__(self, definition: Definition, anchor_count: int) -> None:
        super().__init__(definition, anchor_count)
        self.to_turns = self._output_layers([0.0, 0.0, 0.0, 0.5, 0.0])  # a new model's box is its upright hull

    def forward(self, maps: Maps, boxes_xyxy: Tensor) -> Named:
        shrink, stretch_x, stretch_y, turn_x, turn_y = self._per_cell(self.to_turns, maps).split(1, 2)
        log_width, log_height = _sides(boxes_xyxy).log().split(1, 2)
        stretch_x = stretch_x + (log_width - log_height) * 0.5
        # A long box's stretch tells its angle best, so the turn leans on that, with its angle doubled.
        squared_length = stretch_x * stretch_x + stretch_y * stretch_y + 0.25
        turn_x = turn_x + (stretch_x * stretch_x - stretch_y * stretch_y) / squared_length
        turn_y = turn_y + 2 * stretch_x * stretch_y / squared_length
        return {
            "log_side": (log_width + log_height) * 0.5 + shrink,
            "stretch": torch.cat([stretch_x, stretch_y], 2),
            "turn": torch.cat([turn_x, turn_y], 2),
        }

    def for_inference(self, boxes_xyxy: Tensor, outputs: Named) -> Named:
        """The box is that before its turn, and the one field is the angle, from -pi/8 to 3 pi/8."""
        (turn_x, turn_y), (stretch_x, stretch_y) = outputs["turn"].split(1, 2), outputs["stretch"].split(1, 2)
        # Half of the turn's own angle, with no atan2, which some runtimes lack.
        halved = (turn_y / ((turn_x * turn_x + turn_y * turn_y).sqrt() + turn_x.abs() + 1e-12)).atan()
        is_forward = turn_x.clamp(0, 1).ceil()  # turn_x > 0, for runtimes that have no comparison
        doubled = is_forward * halved + (1 - is_forward) * (math.pi / 2 - halved)
        along = stretch_x * doubled.cos() + stretch_y * doubled.sin()
        half_sides = (outputs["log_side"] + torch.cat([along, -along], 2)).clamp(-40, 10).exp() * 0.5
        centers = _centers(boxes_xyxy)
        return {"boxes_xyxy": torch.cat([centers - half_sides, centers + half_sides], 2), "fields": doubled * 0.5}


class KeypointHead(ShapeHead):
    """Each point is an offset from its box's centre, in halves of the box's sides, and a logit that it is labelled."""

    def __init__(self, definition: Definition, anchor_count: int, point_count: int) -> None:
        super().__init__(definition, anchor_count)
        self._point_count = point_count
        self.to_points = self._output_layers([0.0, 0.0, 1.0] * point_count)

    def forward(self, maps: Maps, boxes_xyxy: Tensor) -> Named:
        raw = self._per_cell(self.to_points, maps)
        offsets, logits = raw.reshape(raw.shape[0], -1, self._point_count, 3).split([2, 1], 3)
        boxes = boxes_xyxy.detach()  # a point that is hard to place must not pull the box about
        points = _centers(boxes)[:, :, None] + offsets * (_sides(boxes) * 0.5)[:, :, None]
        return {"points": points, "point_logits": logits}  # (B, N, K, 2) pixels, and (B, N, K, 1)

    def for_inference(self, boxes_xyxy: Tensor, outputs: Named) -> Named:
        points = torch.cat([outputs["points"], outputs["point_logits"].sigmoid()], 3)
        return {"boxes_xyxy": boxes_xyxy, "fields": points.flatten(2)}


def build_shape_head(task: TaskSpec, definition: Definition, anchor_count: int) -> ShapeHead | None:
    if task.keypoints:
        return KeypointHead(definition, anchor_count, task.keypoints.count)
    head_class = {"masks": MaskHead, "oriented": OrientedHead}.get(task.name)
    return head_class(definition, anchor_count) if head_class else None


def _centers(boxes_xyxy: Tensor) -> Tensor:
    top_left, bottom_right = boxes_xyxy.split([2, 2], 2)
    return (top_left + bottom_right) * 0.5


def _sides(boxes_xyxy: Tensor) -> Tensor:
    top_left, bottom_right = boxes_xyxy.split([2, 2], 2)
    return (bottom_right - top_left).clamp(SMALLEST_SIDE, 1e6)
