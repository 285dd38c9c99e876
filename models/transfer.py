"""Start a new detector from trained weights, keeping all that they know."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from models.detector import DetectionModel
from models.timm_backbone import Timm
from utils.core.logs import log
from utils.errors import InputError
from utils.storage.checkpoints import Checkpoint
from utils.storage.pretrained import FAMILIES

Kept = set[str]  # the names of the tensors that came from trained weights


class Start(NamedTuple):
    kept: Kept
    near: bool = False  # whether they suit the new task: they derive from COCO's, or know half of its classes
    known_classes: tuple[int, ...] = ()  # the new ids of the classes that the model detects before any training
    checkpoint: Checkpoint | None = None
    path: Path | None = None


@torch.no_grad()
def transfer_weights(model: DetectionModel, checkpoint: Checkpoint, path: Path) -> Start:
    """Copy every tensor of equal name and shape. Class rows carry over by name."""
    head, classes = model.head, _shared_classes(model.names, checkpoint.names)
    fields = {**{row: row for row in range(head.lead)}, **{head.lead + new: head.lead + old for new, old in classes}}
    new_size, old_size = head.lead + len(model.names), head.lead + len(checkpoint.names)
    new_rows = [anchor * new_size + row for anchor in range(head.anchor_count) for row in fields]
    old_rows = [anchor * old_size + row for anchor in range(head.anchor_count) for row in fields.values()]

    tensors = {key: tensor for key, tensor in model.state_dict().items() if tensor.is_floating_point()}
    kept = set()
    for key, tensor in tensors.items():
        old = checkpoint.weights.get(key)
        if old is None:
            continue
        if key.startswith(f"model.{len(model.model) - 1}.{head.class_layers}."):
            if old.shape == (head.anchor_count * old_size, *tensor.shape[1:]):
                tensor[new_rows] = old[old_rows].to(tensor)
                kept.add(key)
        elif old.shape == tensor.shape:
            tensor.copy_(old)
            kept.add(key)
    if not kept:
        raise InputError(f"{path}: none of its weights fit this model. Leave out --cfg or --weights.")
    model.origins = list(checkpoint.origins)
    log(f"Starting from {path}: {len(kept)} of {len(tensors)} tensors, {len(classes)} of {len(model.names)} classes.")
    published = tuple(family.title for family in FAMILIES)
    general = any(origin["name"].startswith(published) for origin in checkpoint.origins)
    known = tuple(new for new, _ in classes) if len(kept) == len(tensors) else ()
    near = general or 2 * len(classes) >= len(model.names)
    return Start(kept, near, known, replace(checkpoint, weights={}, state_tensors={}), path)


def load_backbone(model: DetectionModel, kept: Kept) -> Kept:
    """Give a timm backbone its ImageNet weights, unless a checkpoint has filled it."""
    backbone, weights = model.model[0], model.definition.layers[0].arguments.get("weights", "none")
    keys = [f"model.0.{key}" for key, _ in backbone.named_parameters()]
    if not isinstance(backbone, Timm) or weights.lower() == "none" or all(key in kept for key in keys):
        return set()
    model.origins.append(backbone.load_pretrained(weights))
    return set(keys)


def _shared_classes(new: Sequence[str], old: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of a new and an old id. Where no name is the same, one that differs only in case will do."""
    ids = {name.casefold(): index for index, name in enumerate(old)}
    return [
        (index, old.index(name) if name in old else ids[name.casefold()])
        for index, name in enumerate(new)
        if name.casefold() in ids
    ]
