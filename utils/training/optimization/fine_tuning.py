"""What differs when a run starts from pretrained weights: some layers are frozen, and the rest learn more slowly."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from models.detector import DetectionModel
from models.heads import Head
from utils.errors import InputError
from utils.storage.checkpoints import LEARNT_PREFIX
from utils.training.optimization.flat import FlatModel
from utils.training.optimization.optimizer import KERNEL_NORMS, LR_MULTIPLIERS

FROZEN_STRIDE = 8
ENCODER_RATE = 0.005  # for an encoder's learnt blocks: 5e-5 with Adam, as is usual for a vision transformer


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


def count_early_layers(model: DetectionModel, pretrained_tensors: Collection[str]) -> int:
    """The pretrained ones with large maps."""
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
    model: nn.Module, flat: FlatModel, pretrained_tensors: Collection[str], pretrained_rate: float
) -> dict[str, Tensor]:
    """Two factors for the values that learn, laid out as their gradients are.

    The learning-rate multipliers are `pretrained_rate` for pretrained values, and 1 for new ones. The output layers of
    other families keep the low one even for a new class, since at the full rate they overshoot. Ours take the full
    rate, since with no objectness to lean on, a new class starts from nothing.

    The kernel norms are those of each output channel's pretrained weights. Batch norm cancels that norm, so other
    trainers leave it at any size. Steps are scaled by it.
    """
    pretrained = {parameter for name, parameter in model.named_parameters() if name in pretrained_tensors}
    pretrained -= {parameter for head in model.modules() if isinstance(head, Head) for parameter in head.parameters()}
    rates: dict[Tensor, float] = dict.fromkeys(pretrained, pretrained_rate)
    rates |= {parameter: ENCODER_RATE for name, parameter in model.named_parameters() if name.startswith(LEARNT_PREFIX)}
    multipliers = [torch.full_like(parameter, rates.get(parameter, 1)) for parameter in flat.parameters]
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
