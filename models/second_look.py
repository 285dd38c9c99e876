"""The second look's network: from a close crop of one detection to where its object really lies, and what it is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.arguments import JOINING
from models.blocks import Conv, Separable
from models.builder import build_layer
from models.definition import Definition
from models.detector import DetectionModel, folded_copy
from models.layers import Layer
from utils.core.crops import CROP_SIDE, DETECTOR_SPREAD, GRID_SIDE, HIGH, LOW, LookSizes

DEEPEST_STRIDE = 16  # with the detector's coarser layers and its neck too, it took a third longer and gained nothing
CHANNELS, HIDDEN = 32, 128


class Look(NamedTuple):
    """For B crops, in fp32."""

    heat: Tensor  # (B, points, cells) logits of where each point lies, over the rows of a grid
    class_logits: Tensor  # (B, classes)
    mask_logits: Tensor  # (B, 4 * cells), or (B, 0): each cell's four pixels, by the pixel's place in the cell


class SecondLookNetwork(nn.Module):
    """Its backbone is the first layers of the detector, under the same names, so it starts from what they know."""

    def __init__(self, detector: DetectionModel) -> None:
        super().__init__()
        definition = detector.definition
        self.sizes = sizes = LookSizes.of(detector.task, len(detector.names))
        self.layers = _first_layers(definition)
        self.model = nn.ModuleList(build_layer(definition, layer, sizes.classes) for layer in self.layers)
        # The last layer of each stride, deepest first.
        by_stride = {layer.stride: index for index, layer in enumerate(self.layers) if layer.module != "Timm"}
        self.taps = [by_stride[stride] for stride in sorted(by_stride, reverse=True)[:3]]
        deepest = self.layers[self.taps[0]]
        self.laterals = nn.ModuleList(Conv(self.layers[tap].channels, CHANNELS, act=nn.SiLU) for tap in self.taps)
        self.mixers = nn.ModuleList(Separable(CHANNELS, CHANNELS, 1, act=nn.SiLU) for _ in self.taps)
        # Which of several objects is meant follows from its place in the crop, which convolutions cannot see.
        side = CROP_SIDE // deepest.stride
        self.deep_places = nn.Parameter(torch.zeros(1, deepest.channels, side, side))
        self.places = nn.Parameter(torch.zeros(1, CHANNELS, GRID_SIDE, GRID_SIDE))
        self.context = Conv(deepest.channels, HIDDEN, 3, act=nn.SiLU)
        self.to_path = nn.Conv2d(HIDDEN, CHANNELS, 1)
        self.last = Separable(CHANNELS, CHANNELS, 1, act=nn.SiLU)
        self.to_maps = nn.Conv2d(CHANNELS, sizes.points + sizes.mask_maps, 1)
        self.to_classes = nn.Linear(HIDDEN, sizes.classes)
        self.prior = nn.Parameter(torch.zeros(sizes.points, GRID_SIDE**2))
        centers = (torch.arange(GRID_SIDE) + 0.5) / GRID_SIDE
        xy = torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1).view(-1, 2)
        self.moments: Tensor  # (cells, 4): each cell's x, y, and their squares
        self.register_buffer("moments", torch.cat([xy, xy.square()], 1), persistent=False)
        # It starts by leaving each side where the detector has put it, and by finding no object.
        for point, (axis, place) in enumerate([(0, LOW), (1, LOW), (0, HIGH), (1, HIGH)]):
            self.prior.data[point] = -((xy[:, axis] - place) / DETECTOR_SPREAD).square().clamp(max=16) / 2
        nn.init.constant_(self.to_classes.bias, -2)
        self._folded_layers: dict[int, nn.Module] = {}  # a plain dict, so that they are no part of the state
        self.to(memory_format=torch.channels_last)

    def freeze(self, stride: int) -> None:
        """Fix the layers up to this stride, and run faster copies in their place."""
        for index, (layer, module) in enumerate(zip(self.layers, self.model, strict=True)):
            if layer.stride <= stride:
                self._folded_layers[index] = folded_copy(module.eval().requires_grad_(False))

    def look(self, crops: Tensor) -> Look:
        """`crops` is (B, 3, side, side) RGB in 0..1."""
        maps = {-1: crops}
        for index, (layer, module) in enumerate(zip(self.layers, self.model, strict=True)):
            inputs = [maps[source] for source in layer.sources]
            maps[index] = self._folded_layers.get(index, module)(inputs if layer.module in JOINING else inputs[0])
        context = self.context(maps[self.taps[0]] + self.deep_places)

        path = self.to_path(context)
        for tap, lateral, mixer in zip(self.taps, self.laterals, self.mixers, strict=True):
            path = mixer(lateral(maps[tap]) + _at_side(path, CROP_SIDE // self.layers[tap].stride))
        flat = self.to_maps(self.last(_at_side(path, GRID_SIDE) + self.places)).flatten(2).float()
        heat, mask = flat[:, : self.sizes.points], flat[:, self.sizes.points :]
        return Look(heat + self.prior, self.to_classes(context.mean((2, 3))).float(), mask.flatten(1))

    def forward(self, crops: Tensor) -> Tensor:
        """(B, fields), as utils/tasks/looks.py reads them."""
        look = self.look(crops)
        moments = look.heat.softmax(2) @ self.moments.float()
        masks = [look.mask_logits] if self.sizes.mask_maps else []
        return torch.cat([moments.flatten(1), look.class_logits.sigmoid(), *masks], 1)


def restore_look(detector: DetectionModel) -> SecondLookNetwork:
    """The one that was stored with this detector."""
    with torch.random.fork_rng([]):
        network = SecondLookNetwork(detector)
    network.load_state_dict(detector.look_weights)
    return network


def fits_crops(definition: Definition) -> bool:
    """Whether a second look can be made of this detector's first layers."""
    return all(CROP_SIDE % layer.stride == 0 for layer in _first_layers(definition))


def _first_layers(definition: Definition) -> tuple[Layer, ...]:
    layers = definition.layers[:-1]
    too_deep = (layer.stride > DEEPEST_STRIDE and layer.module != "Timm" for layer in layers)
    return layers[: next((index for index, is_deep in enumerate(too_deep) if is_deep and index), len(layers))]


def _at_side(features: Tensor, side: int) -> Tensor:
    return features if features.shape[2] == side else functional.interpolate(features, (side, side), mode="nearest")
