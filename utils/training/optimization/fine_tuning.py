"""What differs when a run starts from trained weights: some layers are frozen, and the rest learn more gently."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from models.detector import DetectionModel
from models.heads import Head
from models.transfer import Kept, Start
from utils.core.logs import log, warn
from utils.errors import InputError
from utils.settings.schema import TrainSettings
from utils.training.optimization.flat import FlatModel

FROZEN_STRIDE = 8
SMALL_SET = 5000  # training images
NEAR_RATE, FAR_RATE = 0.2, 0.7


def frozen_layers(freeze: Sequence[int], model: DetectionModel) -> list[int]:
    """As in YOLOv5: one number N means layers 0 to N-1, and several are the layers' own numbers."""
    head = len(model.model) - 1
    if max(freeze, default=0) - (len(freeze) == 1) >= head:
        raise InputError(
            f"--freeze {' '.join(map(str, freeze))}: layer {head}, this model's head, and the last, must learn. "
            f"Use --freeze {head} or less."
        )
    return list(range(freeze[0])) if len(freeze) == 1 else sorted(set(freeze))


def choose_recipe(
    settings: TrainSettings, model: DetectionModel, start: Start, images: int, is_new: bool
) -> TrainSettings:
    """Check --freeze, and choose what was left open. Weights from a far task must be free to change much."""
    if is_new and not start.kept:
        if frozen_layers(settings.freeze, model):
            warn("--freeze without --weights keeps those layers random. Add --weights, or leave --freeze out.")
        if settings.data and images < SMALL_SET:
            advice = "On photos, --weights yolox_nano is far more accurate. --weights scenes_n speeds model n up."
            log(f"Training from scratch on {images:,} images. {advice}")
    freeze = settings.freeze or (_early_layers(model, start.kept) if start.near and images < SMALL_SET else 0,)
    if layers := frozen_layers(freeze, model):
        log(f"Frozen: layers {', '.join(map(str, layers))}. --freeze 0 trains them all.")
    chosen: dict[str, Any] = {"pretrained_rate": NEAR_RATE if start.near else FAR_RATE, "fix_statistics": start.near}
    if settings.optimizer == "SGD":  # lr0 means what it does in YOLOv5: the rate of all weights, under batch norm
        chosen = {"pretrained_rate": 1.0, "fix_statistics": False}
    left_open = {key: value for key, value in chosen.items() if start.kept and getattr(settings, key) is None}
    return replace(settings, freeze=freeze, **left_open)


def _early_layers(model: DetectionModel, kept: Kept) -> int:
    """How many layers to freeze: the first ones, whose large maps cost the most time and need the least change."""
    for index, layer in enumerate(model.definition.layers[:-1]):
        names = [f"model.{index}.{name}" for name, _ in model.model[index].named_parameters()]
        if layer.stride > FROZEN_STRIDE or layer.module == "Timm" or not all(name in kept for name in names):
            return index
    return 0


def batch_norms(model: DetectionModel) -> dict[str, nn.BatchNorm2d]:
    return {name: module for name, module in model.named_modules() if isinstance(module, nn.BatchNorm2d)}


def trained_norms(model: DetectionModel, kept: Kept) -> Tensor:
    """For each of `batch_norms`, whether its statistics still hold: its layer and all before it start out trained."""
    new = (int(name.split(".")[1]) for name, _ in model.named_parameters() if name not in kept)
    first_new = min(new, default=len(model.model))
    return torch.tensor([int(name.split(".")[1]) < first_new for name in batch_norms(model)])


@torch.no_grad()
def learning_scales(model: DetectionModel, flat: FlatModel, kept: Kept, rate: float) -> dict[str, Tensor]:
    """Two factors for each value that learns, in the order of its gradient: `pace` and `filter_unit`.

    Batch norm makes a filter's length meaningless, so trainers leave it anywhere. Steps are taken in units of it.
    The output layers of other families keep the gentle pace even for a new class: at the full one they overshoot.
    Ours take the full one, since with no objectness to lean on, a new class starts from nothing.
    """
    trained = {parameter for name, parameter in model.named_parameters() if name in kept}
    trained -= set(model.head.parameters()) if isinstance(model.head, Head) else set()
    paces = [torch.full_like(each, rate if each in trained else 1) for each in flat.parameters]
    units = [
        each.flatten(1).norm(dim=1).view(-1, 1, 1, 1).expand_as(each) if each in trained else torch.ones_like(each)
        for each in flat.filters
    ]
    return {
        "pace": flat.parameter_layout.flatten(paces, flat.device),
        "filter_unit": flat.filter_layout.flatten(units, flat.device),
    }
