"""What frozen networks see in a picture: a map of features, and boxes around whatever may be an object."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.definition import Definition, read_definition
from models.detector import DetectionModel
from models.encoder import FEATURE_STRIDE
from models.fusion import on_feature_grid
from models.importers.restore import open_checkpoint, restore_model
from models.transfer import load_encoder
from utils.core.images import Pixels
from utils.core.logs import warn
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.errors import LookonceError
from utils.inference.letterbox import network_batch, size_of, with_long_side
from utils.labelling.learning.box_tensors import clipped, survivors
from utils.storage.pretrained import ENCODER_STARTS, SCENES
from utils.storage.run_folders import locate_weights
from utils.torch_utils import network_input
from utils.training.loader.feature_cache import FeatureCache

START = "dino_n"
CHANNELS = 256  # a random projection to so many keeps the distances between features
MAP_STRIDES = 8, 16, 32  # of the detector's layers whose features are used
MAP_WEIGHT = 0.5  # of each of those, beside the encoder's 1
PROPOSALS, PROPOSAL_IOU = 150, 0.7
SURE_OBJECTNESS = 0.15  # low, since the objects may be of no kind that COCO has
GLANCE_SIDE = 384  # pixels. Large objects are found better at this size too.


class Glance(NamedTuple):
    """From the detector alone, on a small copy."""

    look: Tensor  # (D,) describes the whole picture
    boxes_xyxy: Tensor  # (n, 4)
    objectness: Tensor  # (n,)

    def object_count(self) -> float:
        """A rough guess."""
        apart = survivors(self.boxes_xyxy, self.objectness, PROPOSAL_IOU / 2, PROPOSALS)
        return float((self.objectness[apart] / SURE_OBJECTNESS).clamp(max=1).square().sum())


@dataclass(frozen=True)
class Features:
    """Boxes are in the pixels of the scaled picture, which has this `size`."""

    size: tuple[int, int]
    values: Tensor  # (CHANNELS, rows, columns) int8, since hundreds of pictures wait in memory
    step: float  # what 1 of `values` stands for
    proposals_xyxy: Tensor  # (n, 4)
    objectness: Tensor  # (n,)

    def map(self) -> Tensor:
        return self.values.float().mul_(self.step)


class Networks:
    """A COCO detector and DINOv2, or as much of them as can be had."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.start = _real_time_start()
        self._detector = restore_model(open_checkpoint(self.start), self.start).folded()
        self._detector.move_to(device)
        self._maps: dict[int, Tensor] = {}  # by stride, of the latest pass
        for stride, index in _backbone_outputs(self._detector.definition).items():
            self._detector.model[index].register_forward_hook(partial(self._keep_map, stride))
        self._projection: Tensor | None = None

        self.definition = _with_encoder(self._detector.definition)  # of the model to train
        self.cache: FeatureCache | None = None  # of DINOv2's tokens, which training finds there again
        try:
            model = DetectionModel(self.definition, ["object"])
            load_encoder(model, ())
            self.cache = FeatureCache(model.eval().to(device), "fp32", ImageCache(Framing(0), 0))
        except LookonceError as error:
            warn(f"learning without DINOv2, so the boxes will need more correcting. {error}")
            self.definition = self._detector.definition

    @torch.no_grad()
    def glance(self, image: Pixels) -> Glance:
        small = with_long_side(image, min(GLANCE_SIDE, max(image.shape) * 2 // 3))
        boxes, objectness = self._detect(self._canvas(small))
        look = torch.cat([_unit(self._maps[stride]).mean((2, 3))[0] for stride in MAP_STRIDES[1:]]).cpu()
        return Glance(look, *_best(boxes * max(image.shape) / max(small.shape), objectness, size_of(image)))

    @torch.no_grad()
    def features(self, image: Pixels, glance: Glance) -> Features:
        canvas = self._canvas(image)
        boxes, objectness = self._detect(canvas)
        proposals = _best(
            torch.cat([boxes, glance.boxes_xyxy]), torch.cat([objectness, glance.objectness]), size_of(image)
        )

        grid = self._maps[FEATURE_STRIDE].shape[2:]
        parts = []
        for stride in MAP_STRIDES:
            mode = "area" if stride < FEATURE_STRIDE else "bilinear"
            parts.append(MAP_WEIGHT * _unit(functional.interpolate(self._maps[stride], grid, mode=mode)).cpu())
        if self.cache:
            tokens = self.cache.of_input(canvas).permute(2, 0, 1)[None]
            parts.append(_unit(on_feature_grid(tokens, torch.from_numpy(canvas).permute(2, 0, 1)[None])))
        projected = self._projected(torch.cat(parts, 1)[0])
        projected /= projected.square().sum(0).mean().sqrt().clamp(min=1e-6)
        step = max(float(projected.abs().max()), 1e-6) / 127
        return Features(size_of(image), (projected / step).round().to(torch.int8), step, *proposals)

    def _keep_map(self, stride: int, _layer: object, _inputs: object, output: Tensor) -> None:
        self._maps[stride] = output

    def _canvas(self, image: Pixels) -> Pixels:
        return np.asarray(network_batch([image], None, self._detector.definition.stride, centered=False)[1][0])

    def _detect(self, canvas: Pixels) -> tuple[Tensor, Tensor]:
        """Each cell's box, and how likely it is to hold an object of any kind."""
        cells = self._detector.cells(network_input(torch.from_numpy(canvas[None]).to(self._device)))
        logits = cells.class_logits if cells.object_logits is None else cells.object_logits
        return cells.boxes_xyxy[0].cpu(), logits[0].amax(1).sigmoid().cpu()

    def _projected(self, features: Tensor) -> Tensor:
        """(C, rows, columns) -> (CHANNELS, rows, columns)."""
        if self._projection is None:
            noise = torch.randn(max(len(features), CHANNELS), CHANNELS, generator=torch.Generator().manual_seed(0))
            self._projection = torch.linalg.qr(noise).Q[: len(features)]
        return torch.einsum("cd,chw->dhw", self._projection, features).contiguous()


def _real_time_start() -> Path:
    try:
        return locate_weights(ENCODER_STARTS[START]).absolute()
    except LookonceError as error:
        warn(f"learning from {SCENES.stem}, which has seen no photos, so the boxes will need more correcting. {error}")
        return SCENES


def _backbone_outputs(definition: Definition) -> dict[int, int]:
    """Its last layer at each of MAP_STRIDES. The neck begins one layer before the strides first fall."""
    strides = [layer.stride for layer in definition.layers]
    neck = next(index for index in range(len(strides)) if strides[index + 1] < strides[index])
    return {stride: index for index, stride in enumerate(strides[:neck]) if stride in MAP_STRIDES}


def _with_encoder(definition: Definition) -> Definition:
    """Added as in dino_n: to the backbone's coarser outputs, and to the head's inputs."""
    encoder, outputs = read_definition(START).encoder, _backbone_outputs(definition)
    assert encoder
    add_to = {outputs[stride] for stride in MAP_STRIDES[1:]} | set(definition.layers[-1].sources)
    return replace(definition, encoder=replace(encoder, add_to=tuple(sorted(add_to))))


def _unit(features: Tensor) -> Tensor:
    """(B, C, rows, columns), with each cell's features centred and of length 1."""
    return functional.normalize(features - features.mean(1, keepdim=True), dim=1)


def _best(boxes_xyxy: Tensor, objectness: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    boxes = clipped(boxes_xyxy, size)
    rows = survivors(boxes, objectness, PROPOSAL_IOU, PROPOSALS)
    return boxes[rows], objectness[rows]
