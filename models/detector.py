"""The network that a definition describes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

from models.arguments import JOINING
from models.blocks import Conv, Focus
from models.builder import build_layer
from models.definition import Definition
from models.fusion import Fusion, on_feature_grid
from models.heads import BaseHead, Cells
from models.shape_heads import build_shape_head
from utils.core.geometry.task_spec import ONLY_BOXES, TaskSpec
from utils.core.input_spec import OWN_RANGE
from utils.torch_utils import memory_format

Module = TypeVar("Module", bound=nn.Module)


class DetectionModel(nn.Module):
    def __init__(self, definition: Definition, names: Sequence[str], task: TaskSpec = ONLY_BOXES) -> None:
        super().__init__()
        self.definition = definition
        self.names = tuple(names)
        self.task = task
        self.origins: list[dict[str, str]] = []  # as in a checkpoint
        self.input_spec = OWN_RANGE
        self.look_weights: Mapping[str, Tensor] = {}  # of its second look, which is a network of its own
        self.model = nn.ModuleList(build_layer(definition, layer, len(names)) for layer in definition.layers)
        self.fusion = Fusion(definition.encoder, definition.layers, len(names)) if definition.encoder else None
        self.encoder = definition.encoder.build().freeze() if definition.encoder else None
        self.shape_head = build_shape_head(task, definition, self.head.anchor_count)
        # A map is dropped after its last use, which bounds the memory of inference.
        self._last_use = {source: index for index, layer in enumerate(definition.layers) for source in layer.sources}
        if self.shape_head:
            self._last_use |= dict.fromkeys(self.shape_head.sources, len(definition.layers))
        self._folded_layers: dict[int, nn.Module] = {}  # a plain dict, so that they are no part of the state
        self.to(memory_format=torch.channels_last)

    @property
    def head(self) -> BaseHead:
        head = self.model[-1]
        assert isinstance(head, BaseHead)
        return head

    def cells(self, images: Tensor, features: Tensor | None = None) -> Cells:
        """`images` is (B, 3, H, W) RGB in 0..1. A frozen encoder is not run if the model is given its `features`."""
        fusion = self.fusion
        if fusion and self.encoder:
            shared = fusion(on_feature_grid(self.encoder(images), images) if features is None else features)

        maps = {-1: images}
        for index, (layer, module) in enumerate(zip(self.definition.layers, self.model, strict=True)):
            inputs = [maps[source] for source in layer.sources]
            maps = {source: kept for source, kept in maps.items() if self._last_use[source] > index}
            running = self._folded_layers.get(index, module)
            output = running(inputs if layer.module in JOINING else inputs[0])
            if fusion and str(index) in fusion.to_layers:
                output = output + fusion.layer_addition(shared, index, layer.stride)
            maps[index] = output
        if fusion:
            addition = fusion.class_addition(shared, self.head.grid_strides)
            output = output._replace(class_logits=output.class_logits + addition)
        if self.shape_head:
            output = output._replace(shapes=self.shape_head(maps, output.boxes_xyxy))
        return output

    def forward(self, images: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        """The outputs for training: `boxes_xyxy` (B, N, 4) in pixels, and the scores' `logits` (B, N, classes).

        A shape head adds its own.
        """
        cells = self.cells(images, features)
        return {"boxes_xyxy": cells.boxes_xyxy, "logits": cells.logits(), **cells.shapes}

    def geometry(self, cells: Cells) -> dict[str, Tensor]:
        """All that a back end gives beside the scores."""
        if self.shape_head:
            return self.shape_head.for_inference(cells.boxes_xyxy, dict(cells.shapes))
        return {"boxes_xyxy": cells.boxes_xyxy}

    def move_to(self, device: torch.device) -> None:
        """Also lays the weights out as that device needs them."""
        self.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]

    def folded(self) -> DetectionModel:
        """A copy for inference, with batch norm folded into the convolutions."""
        return folded_copy(self)

    def half_weights(self) -> None:
        """Convert to fp16, except for the head's anchors: boxes are decoded in fp32."""
        anchors = dict(self.head.named_buffers(recurse=False))
        self.half()
        for name, buffer in anchors.items():
            setattr(self.head, name, buffer)

    def freeze(self, layers: Collection[int]) -> None:
        """Fix these layers' weights and batch-norm statistics. A later `train()` would free the statistics."""
        for index in layers:
            self.model[index].eval().requires_grad_(False)

    def fold_frozen(self, layers: Collection[int]) -> None:
        """Run faster copies in place of frozen layers. They stay on this device, so DataParallel cannot use them."""
        layout = memory_format(next(self.parameters()).device)
        self._folded_layers = {index: folded_copy(self.model[index]) for index in layers}
        for layer in self._folded_layers.values():
            layer.to(memory_format=layout)


def folded_copy(module: Module) -> Module:
    copy = deepcopy(module).eval().requires_grad_(False)
    for block in list(copy.modules()):
        if isinstance(block, Conv | Focus):
            block.fold()
    return copy
