"""Start a new detector from trained weights, keeping all that they know."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from models.detector import DetectionModel
from models.heads import PredictsClasses
from models.timm_backbone import Timm
from utils.core.logs import log
from utils.errors import InputError
from utils.storage.checkpoints import FROZEN_PREFIX, Checkpoint, without_frozen
from utils.storage.pretrained import FAMILIES


class PretrainedWeights(NamedTuple):
    """What a new model has taken from trained weights. From scratch, that is nothing."""

    tensor_names: frozenset[str] = frozenset()
    is_near: bool = False  # whether they suit the new data: they derive from COCO's, or know half of its classes
    known_classes: tuple[int, ...] = ()  # the new ids of the classes that the model detects before any training
    checkpoint: Checkpoint | None = None  # without its weights
    path: Path | None = None


@torch.no_grad()
def transfer_weights(model: DetectionModel, checkpoint: Checkpoint, path: Path) -> PretrainedWeights:
    """Copy every tensor of equal name and shape. Class rows carry over by name."""
    shared = shared_classes(model.names, checkpoint.names)
    weights = dict(checkpoint.weights)
    for prefix, module in model.named_modules():
        if isinstance(module, PredictsClasses):
            module.adopt_classes(weights, prefix, shared, len(checkpoint.names))
    tensors = {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
    copied = {name for name, tensor in tensors.items() if name in weights and weights[name].shape == tensor.shape}
    for name in copied:
        tensors[name].copy_(weights[name])
    if not copied:
        raise InputError(f"{path}: none of its weights fit this model. Leave out --cfg or --weights.")
    model.origins = list(checkpoint.origins)
    if (model.definition.to_dict(), list(model.names), model.task) == (
        checkpoint.definition,
        checkpoint.names,
        checkpoint.task,
    ):
        model.look_weights = checkpoint.look_weights  # its second look goes on learning too
    learnt = set(without_frozen(tensors))
    counts = f"{len(copied & learnt)} of {len(learnt)} tensors, {len(shared)} of {len(model.names)} classes"
    log(f"Starting from {path}: {counts}.")

    published = tuple(family.title for family in FAMILIES)
    is_from_coco = any(origin["name"].startswith(published) for origin in checkpoint.origins)
    return PretrainedWeights(
        tensor_names=frozenset(copied),
        is_near=is_from_coco or 2 * len(shared) >= len(model.names),
        known_classes=tuple(shared) if len(copied) == len(tensors) else (),
        checkpoint=replace(checkpoint, weights={}, state_tensors={}),
        path=path,
    )


def load_backbone(model: DetectionModel, already_copied: Collection[str]) -> set[str]:
    """Give a timm backbone its ImageNet weights, unless a checkpoint has filled it. Returns the names of those."""
    backbone = model.model[0]
    first_layer = model.definition.layers[0]
    weights = first_layer.arguments.get("weights", "none")
    if not isinstance(backbone, Timm) or weights.lower() == "none":
        return set()
    names = {f"model.0.{name}" for name, _ in backbone.named_parameters()}
    if names.issubset(already_copied):
        return set()
    model.origins.append(backbone.load_pretrained(weights))
    return names


def load_encoder(model: DetectionModel, already_copied: Collection[str]) -> None:
    """Give a model's frozen encoder its published weights, unless a checkpoint has filled it."""
    section, encoder = model.definition.encoder, model.encoder
    if section and encoder and any(FROZEN_PREFIX + name not in already_copied for name in encoder.state_dict()):
        weights, origin = section.published_weights()
        # Checkpoints hold these weights in fp16. Rounded now, they are the same before and after a save.
        encoder.load_state_dict({name: tensor.half() for name, tensor in weights.items()})
        if origin not in model.origins:
            model.origins.append(origin)


def shared_classes(new_names: Sequence[str], old_names: Sequence[str]) -> dict[int, int]:
    """The old id for each new id that has one. Where no name is the same, one that differs only in case will do."""
    ids_ignoring_case = {name.casefold(): old_id for old_id, name in enumerate(old_names)}
    shared = {}
    for new_id, name in enumerate(new_names):
        if name in old_names:
            shared[new_id] = old_names.index(name)
        elif name.casefold() in ids_ignoring_case:
            shared[new_id] = ids_ignoring_case[name.casefold()]
    return shared
