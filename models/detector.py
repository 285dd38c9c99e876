"""The network that a definition describes."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from models.blocks import ACTIVATIONS, SPPF, Add, Concat, Conv, Residual
from models.definition import JOINING, Definition, Layer
from models.heads import Head


class Detector(nn.Module):
    def __init__(self, definition: Definition, names: Sequence[str]) -> None:
        super().__init__()
        self.definition = definition
        self.names = tuple(names)
        self.model = nn.ModuleList(self._build(layer) for layer in definition.layers)
        # A map is dropped after its last use, which bounds the memory of inference.
        self._last_use = {source: index for index, layer in enumerate(definition.layers) for source in layer.sources}
        self.to(memory_format=torch.channels_last)

    @property
    def head(self) -> Head:
        head = self.model[-1]
        assert isinstance(head, Head)
        return head

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) RGB in 0..1 -> boxes (B, N, 4) as xyxy pixels, and class logits (B, N, classes)."""
        maps = {-1: images}
        for index, (layer, module) in enumerate(zip(self.definition.layers, self.model, strict=True)):
            inputs = [maps[source] for source in layer.sources]
            maps = {source: each for source, each in maps.items() if self._last_use[source] > index}
            output = maps[index] = module(inputs if layer.module in JOINING else inputs[0])
        return output

    def folded(self) -> Detector:
        """A copy for inference, with batch norm folded into the convolutions."""
        copy = deepcopy(self).eval().requires_grad_(False)
        for module in list(copy.modules()):
            if isinstance(module, Conv):
                module.fold_batch_norm()
        return copy

    def _build(self, layer: Layer) -> nn.Module:
        inputs = self.definition.inputs(layer)
        if layer.module == "Head":
            return Head([each.channels for each in inputs], [each.stride for each in inputs], len(self.names))
        widths = [inputs[0].channels] + [layer.channels] * (layer.repeats - 1)
        blocks = [self._block(layer, width) for width in widths]
        return blocks[0] if layer.repeats == 1 else nn.Sequential(*blocks)

    def _block(self, layer: Layer, inputs: int) -> nn.Module:
        if layer.module == "Upsample":
            return nn.Upsample(scale_factor=layer.arguments["factor"])
        if layer.module in JOINING:
            return Concat() if layer.module == "Concat" else Add()
        block = {"Conv": Conv, "Residual": Residual, "SPPF": SPPF}[layer.module]
        return block(inputs, **layer.arguments, act=ACTIVATIONS[self.definition.activation])
