"""--keep-classes: the starting weights go on teaching their own classes, on every training batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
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
from utils.tasks.box_loss import cells_inside, giou
from utils.training.loader.feed import FEATURES
from utils.training.parallel.network import MixedPrecision

LOSS_NAME = "keep"
import os

LOGIT_WEIGHT = float(os.environ.get("KL", 0.05))  # for each cell, of the mean over the kept classes
BOX_WEIGHT = float(os.environ.get("KB", 2.5))
ALL_BOX = float(os.environ.get("KA", 0.02))
SCORE_WEIGHT = float(os.environ.get("KS", 1))
FLOOR = float(os.environ.get("KF", -30))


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

    def losses(
        self,
        images: Tensor,
        precision: str,
        outputs: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        grids: Sequence[Grid],
    ) -> dict[str, Tensor]:
        """Summed over the batch, as a criterion's losses are."""
        with torch.no_grad():
            taught = self._start(images, precision, targets.get(FEATURES) if self._takes_features else None)
        true_logits, logits = (one["logits"].index_select(2, self._kept) for one in (taught, outputs))  # (B, N, kept)
        true_scores = true_logits.sigmoid()
        is_free = ~cells_inside(targets["boxes_xyxy"], grids)  # (B, N); on a labelled object, the label has the say

        # The divergence of the scores matters where the start sees something. The pictures hold few such places.
        divergence = functional.binary_cross_entropy_with_logits(logits, true_scores, reduction="none")
        divergence = divergence - functional.binary_cross_entropy_with_logits(
            true_logits, true_scores, reduction="none"
        )
        # So the logits are held everywhere too, which keeps the features that unseen objects need.
        drift = functional.smooth_l1_loss(logits.clamp(min=FLOOR), true_logits.clamp(min=FLOOR), reduction="none").mean(
            2
        )
        boxes, true_boxes = (one["boxes_xyxy"].flatten(0, 1).T for one in (outputs, taught))
        box_weights = (BOX_WEIGHT * true_scores.amax(2) + ALL_BOX) * is_free
        box_loss = ((1 - giou(boxes, true_boxes)) * box_weights.flatten()).sum()
        return {LOSS_NAME: SCORE_WEIGHT * divergence.sum() + LOGIT_WEIGHT * (drift * is_free).sum() + box_loss}
