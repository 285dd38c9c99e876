"""--keep-classes: the starting weights go on teaching their own classes, on every training batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.detector import DetectionModel
from models.heads import Grid
from models.importers.restore import open_checkpoint, restore_model
from models.transfer import shared_classes
from utils.core.logs import log
from utils.errors import InputError
from utils.settings.schema import TrainSettings
from utils.storage.checkpoints import save_checkpoint
from utils.storage.run_folders import START, locate_start
from utils.tasks.box_loss import cells_inside
from utils.training.loader.feed import FEATURES
from utils.training.parallel.network import MixedPrecision
from utils.training.teacher.keeping_loss import keeping_loss

LOSS_NAME = "keep"
COPY_SHARE = 0.5  # of a batch's images, which are taught on again in altered copies
COPY_WEIGHT = 6


def start_path(settings: TrainSettings, folder: Path | None) -> Path:
    """A run keeps a copy, so that it can be resumed whatever becomes of the file."""
    if folder and (folder / START).exists():
        return folder / START
    path, _ = locate_start(settings.weights, settings.cfg)
    if path is None:
        raise InputError("--keep-classes needs weights whose classes it keeps. Add --weights yolox_nano, or a run.")
    return path


def save_start(settings: TrainSettings, folder: Path) -> None:
    checkpoint = open_checkpoint(start_path(settings, None))
    save_checkpoint(folder / START, replace(checkpoint, state=None, state_tensors={}))


def names_with_kept(data_names: Sequence[str], path: Path) -> list[str]:
    """The start's classes keep their ids, and the data's other classes follow."""
    names = list(open_checkpoint(path).names)
    shared = shared_classes(data_names, names)
    if len(set(shared.values())) == len(names):
        raise InputError(f"--keep-classes: the data has every class of {path}, so none would be lost. Leave it out.")
    for data_id, start_id in shared.items():
        names[start_id] = data_names[data_id]
    new = [name for name in data_names if name not in names]
    log(f"Keeping {len(names) - len(shared):,} classes of {path}, which teaches them. They are not scored.")
    return names + new


@torch.no_grad()
def raise_new_classes(model: DetectionModel, start_class_count: int) -> None:
    """A new head shares each object's score among all its classes. The new ones get the share of a plain fine-tune."""
    head, new_count = model.head, len(model.names) - start_class_count
    if new_count:
        for layer in getattr(head, head.class_layers):
            layer.bias.view(head.anchor_count, -1)[:, -new_count:] += math.log(len(model.names) / max(new_count, 3))


class Keeper:
    """Its loss holds the model's outputs for the kept classes to those of the start. It reads nothing back."""

    def __init__(self, path: Path, model: DetectionModel, kept: Sequence[int], device: torch.device) -> None:
        start = restore_model(open_checkpoint(path), path).folded()
        if start.head.grid_strides != model.head.grid_strides:
            raise InputError(f"--keep-classes: {path} has other output grids than this model. Leave out --cfg.")
        start.move_to(device)
        self._start = MixedPrecision(start)
        self._takes_features = bool(start.dino) and start.definition.dino == model.definition.dino
        self._kept = torch.tensor([class_id for class_id in kept if class_id < len(start.names)], device=device)

    def forward(
        self, network: nn.Module, precision: str, images: Tensor, targets: Mapping[str, Tensor], grids: Sequence[Grid]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns the network's outputs for the batch, and this loss, summed over the batch as a criterion's are."""
        count, copy_count = len(images), math.ceil(len(images) * COPY_SHARE)
        images = torch.cat([images, altered(images[:copy_count])])
        features = targets.get(FEATURES)
        if features is not None:
            features = torch.cat([features, features[:copy_count]])
        outputs = network(images, precision, features)
        with torch.no_grad():
            taught = self._start(images, precision, features if self._takes_features else None)

        is_labelled = cells_inside(targets["boxes_xyxy"], grids)
        is_labelled = functional.pad(is_labelled, (0, 0, 0, copy_count))  # the copies have no labels
        losses = keeping_loss(outputs, taught, self._kept, is_labelled)
        total = losses[:count].sum() + COPY_WEIGHT * losses[count:].sum()
        return {name: output[:count] for name, output in outputs.items()}, {LOSS_NAME: total}


def altered(images: Tensor) -> Tensor:
    """(B, H, W, 3) uint8, with other colours and some upside down.

    A user's pictures are much alike. Taught on those alone, a model is free to forget what other pictures need.
    """
    changes: list[Callable[[Tensor], Tensor]] = [
        lambda image: image.flip(0, 2),  # upside down, with red and blue swapped
        lambda image: 255 - image,
        lambda image: image.roll(1, 2).flip(0),
        lambda image: (image.flip(2).int() * 3 % 512 - 256).abs().clamp(max=255).byte(),  # thrice the contrast, folded
    ]
    return torch.stack([change(image) for image, change in zip(images, cycle(changes))])
