"""--keep-classes: the starting weights go on teaching their own classes, on every training batch."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, restore_model
from models.transfer import shared_classes
from utils.core.logs import log
from utils.errors import InputError
from utils.settings.training import Plan
from utils.storage.checkpoints import save_checkpoint
from utils.storage.run_folders import START, locate_start
from utils.tasks.batch import Batch
from utils.tasks.box_loss import cells_inside, giou
from utils.tasks.loss_terms import LossTerm
from utils.training.parallel.network import MixedPrecision

COPY_SHARE = 0.5  # of a batch's images, which are taught on again in altered copies
COPY_WEIGHT = 6
# Each of these is relative to the weight of the scores' divergence.
LOGIT_WEIGHT = 0.01
BOX_WEIGHT = 5  # times the start's score in that cell
BOX_WEIGHT_ANYWHERE = 0.02
SHIFT_WEIGHT, ON_LABEL_WEIGHT = 0.3, 2  # factors on LOGIT_WEIGHT


def start_path(start: str, cfg: str | None, folder: Path | None) -> Path:
    """A run keeps a copy, so that it can be resumed whatever becomes of the file."""
    if folder and (folder / START).exists():
        return folder / START
    path, _ = locate_start(start, cfg)
    if path is None:
        raise InputError("--keep-classes needs weights whose classes it keeps. Add --weights yolox_nano, or a run.")
    return path


def save_start(plan: Plan, folder: Path) -> None:
    checkpoint = open_checkpoint(start_path(plan.weights, plan.cfg, folder))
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


class KeepingLoss(LossTerm):
    """It holds the model's outputs for the kept classes to those of the start."""

    def __init__(
        self, path: Path, model: DetectionModel, labelled: Collection[int], gain: float, device: torch.device
    ) -> None:
        start = restore_model(open_checkpoint(path), path).folded()
        if start.head.grid_strides != model.head.grid_strides:
            raise InputError(f"--keep-classes: {path} has other output grids than this model. Leave out --cfg.")
        start.move_to(device)
        self._start = MixedPrecision(start)
        self._takes_features = start.definition.encoder == model.definition.encoder
        self._kept = torch.tensor(sorted(set(range(len(start.names))) - set(labelled)), device=device)
        self._gain = gain

    @property
    def weights(self) -> Mapping[str, float]:
        return {"keep": self._gain}

    def extended(self, batch: Batch) -> Batch:
        count = math.ceil(len(batch.images) * COPY_SHARE)
        features = None if batch.features is None else torch.cat([batch.features, batch.features[:count]])
        return batch._replace(images=torch.cat([batch.images, altered(batch.images[:count])]), features=features)

    def __call__(self, outputs: Mapping[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            taught = self._start(batch.images, batch.precision, batch.features if self._takes_features else None)
        is_labelled = cells_inside(batch.targets["boxes_xyxy"], self._start.model.head.grids(*batch.images.shape[1:3]))
        count = len(is_labelled)
        is_labelled = functional.pad(is_labelled, (0, 0, 0, len(batch.images) - count))  # the copies have no labels
        losses = keeping_loss(outputs, taught, self._kept, is_labelled)
        return {"keep": losses[:count].sum() + COPY_WEIGHT * losses[count:].sum()}


def keeping_loss(
    outputs: Mapping[str, Tensor], taught: Mapping[str, Tensor], kept: Tensor, is_labelled: Tensor
) -> Tensor:
    """(B,): how far the outputs for the kept classes are from those of the start.

    `is_labelled` is (B, N): the cells on labelled objects, where the label has the say on the box.
    """
    true_logits, logits = (one["logits"].index_select(2, kept) for one in (taught, outputs))  # (B, N, kept)
    true_scores = true_logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(true_logits, true_scores, reduction="none")
    divergence = functional.binary_cross_entropy_with_logits(logits, true_scores, reduction="none") - entropy

    boxes, true_boxes = (one["boxes_xyxy"].flatten(0, 1).T for one in (outputs, taught))  # (4, B * N)
    box_weights = torch.where(is_labelled, 0, BOX_WEIGHT * true_scores.amax(2) + BOX_WEIGHT_ANYWHERE)
    box_losses = (1 - giou(boxes, true_boxes)).view_as(box_weights) * box_weights
    return (divergence.sum(2) + LOGIT_WEIGHT * _drift(logits - true_logits, is_labelled) + box_losses).sum(1)


def _drift(change: Tensor, is_labelled: Tensor) -> Tensor:
    """(B, N, kept) -> (B, N). The start sees something in few cells, so its logits are held in all the others too.

    A shift of all of a cell's logits is a change of objectness, which a new class needs. So it costs little, and
    nothing on a labelled object.
    """
    shift = change.mean(2)
    pattern = functional.smooth_l1_loss(change, shift[..., None].expand_as(change), reduction="none").mean(2)
    level = functional.smooth_l1_loss(shift, torch.zeros_like(shift), reduction="none")
    return torch.where(is_labelled, ON_LABEL_WEIGHT * pattern, pattern + SHIFT_WEIGHT * level)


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
