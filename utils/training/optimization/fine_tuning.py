"""What differs when a run starts from pretrained weights: some layers are frozen, and the rest learn more slowly."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from models.detector import DetectionModel
from models.heads import Head
from models.transfer import PretrainedWeights
from utils.core.logs import log, warn
from utils.errors import InputError
from utils.settings.schema import TrainSettings
from utils.training.optimization.flat import FlatModel
from utils.training.optimization.optimizer import KERNEL_NORMS, LR_MULTIPLIERS

FROZEN_STRIDE = 8
SMALL_SET = 5000  # training images
NEAR_RATE, FAR_RATE = 0.2, 0.7  # the defaults of `pretrained_rate`


@dataclass(frozen=True)
class FineTuning:
    """The defaults are those of training from scratch."""

    frozen_layers: Sequence[int] = ()
    fold_frozen: bool = True  # run them with batch norm folded in, which DataParallel cannot do
    pretrained_tensors: Collection[str] = ()  # their names
    pretrained_rate: float | None = None  # their learning-rate multiplier
    fix_statistics: bool = False  # keep their batch-norm statistics


def frozen_layers(freeze: Sequence[int], model: DetectionModel) -> list[int]:
    """As in YOLOv5: one number N means layers 0 to N-1, and several are the layers' own numbers."""
    layers = range(freeze[0]) if len(freeze) == 1 else sorted(set(freeze))
    head = len(model.model) - 1
    if layers and layers[-1] >= head:
        raise InputError(
            f"--freeze {' '.join(map(str, freeze))}: layer {head} is this model's head and its last, and must learn. "
            f"Use --freeze {head} or less."
        )
    return list(layers)


def choose_fine_tuning(
    settings: TrainSettings, model: DetectionModel, pretrained: PretrainedWeights, image_count: int, is_new: bool
) -> TrainSettings:
    """Check --freeze, and choose what was left open. Weights from a far task must be free to change much."""
    if is_new and not pretrained.tensor_names:
        if frozen_layers(settings.freeze, model):
            warn("--freeze without --weights keeps those layers random. Add --weights, or leave --freeze out.")
        if settings.data and image_count < SMALL_SET:
            advice = "--weights auto, in place of --cfg, is far more accurate on photos."
            log(f"Training from scratch on {image_count:,} images. {advice}")

    if not settings.freeze:
        freezes_early_layers = pretrained.is_near and image_count < SMALL_SET
        count = _count_early_layers(model, pretrained.tensor_names) if freezes_early_layers else 0
        settings = replace(settings, freeze=(count,))
    layers = frozen_layers(settings.freeze, model)
    if layers:
        log(f"Frozen: layers {', '.join(map(str, layers))}. --freeze 0 trains them all.")
    if not pretrained.tensor_names:
        return settings

    if settings.optimizer == "SGD":  # as in YOLOv5: lr0 is the learning rate of all weights, and batch norm adapts
        rate, fix_statistics = 1.0, False
    elif pretrained.is_near:
        rate, fix_statistics = NEAR_RATE, True
    else:
        rate, fix_statistics = FAR_RATE, False
    if settings.pretrained_rate is None:
        settings = replace(settings, pretrained_rate=rate)
    if settings.fix_statistics is None:
        settings = replace(settings, fix_statistics=fix_statistics)
    return settings


def _count_early_layers(model: DetectionModel, pretrained_tensors: Collection[str]) -> int:
    """How many layers to freeze: the first ones, whose large maps cost the most time and need the least change."""
    for index, layer in enumerate(model.definition.layers[:-1]):
        names = [f"model.{index}.{name}" for name, _ in model.model[index].named_parameters()]
        is_pretrained = all(name in pretrained_tensors for name in names)
        if layer.stride > FROZEN_STRIDE or layer.module == "Timm" or not is_pretrained:
            return index
    return 0


def batch_norms(model: DetectionModel) -> dict[str, nn.BatchNorm2d]:
    return {name: module for name, module in model.named_modules() if isinstance(module, nn.BatchNorm2d)}


def pretrained_norms(model: DetectionModel, pretrained_tensors: Collection[str]) -> Tensor:
    """For each of `batch_norms`, whether its statistics still hold: its layer and all before it are pretrained."""
    names = [name for name, _ in model.model.named_parameters("model")]
    first_new = min((_layer_of(name) for name in names if name not in pretrained_tensors), default=len(model.model))

    def holds(name: str) -> bool:
        if not name.startswith("model."):  # the fusion or the shape head
            return f"{name}.weight" in pretrained_tensors
        return _layer_of(name) < first_new

    return torch.tensor([holds(name) for name in batch_norms(model)])


def _layer_of(name: str) -> int:
    """'model.3.conv.weight' -> 3."""
    return int(name.split(".")[1])


@torch.no_grad()
def fine_tuning_factors(
    model: DetectionModel, flat: FlatModel, pretrained_tensors: Collection[str], pretrained_rate: float
) -> dict[str, Tensor]:
    """Two factors for the values that learn, laid out as their gradients are.

    The learning-rate multipliers are `pretrained_rate` for pretrained values, and 1 for new ones. The output layers of
    other families keep the low one even for a new class, since at the full rate they overshoot. Ours take the full
    rate, since with no objectness to lean on, a new class starts from nothing.

    The kernel norms are those of each output channel's pretrained weights. Batch norm cancels that norm, so other
    trainers leave it at any size. Steps are scaled by it.
    """
    pretrained = {parameter for name, parameter in model.named_parameters() if name in pretrained_tensors}
    if isinstance(model.head, Head):
        pretrained -= set(model.head.parameters())
    multipliers = [
        torch.full_like(parameter, pretrained_rate if parameter in pretrained else 1) for parameter in flat.parameters
    ]
    norms = []
    for weight in flat.conv_weights:
        if weight in pretrained:
            norms.append(weight.flatten(1).norm(dim=1).view(-1, 1, 1, 1).expand_as(weight))
        else:
            norms.append(torch.ones_like(weight))
    return {
        LR_MULTIPLIERS: flat.parameter_layout.flatten(multipliers, flat.device),
        KERNEL_NORMS: flat.conv_layout.flatten(norms, flat.device),
    }
