"""Build a detector from a checkpoint, whole or as the start of a new run."""

from pathlib import Path

import torch

from models.definition import Definition, parse_definition
from models.detector import Detector
from utils.checkpoints import Checkpoint
from utils.errors import InputError
from utils.logs import log
from utils.yaml_files import Node


def stored_definition(checkpoint: Checkpoint, path: Path) -> Definition:
    return parse_definition(Node.of(checkpoint.definition, str(path)))


def restore_model(checkpoint: Checkpoint, path: Path) -> Detector:
    model = Detector(stored_definition(checkpoint, path), checkpoint.names)
    try:
        model.load_state_dict(checkpoint.weights)
    except RuntimeError:
        raise InputError(f"{path}: its weights do not fit its own model, so it is damaged. Use another copy.") from None
    return model


@torch.no_grad()
def transfer_weights(model: Detector, checkpoint: Checkpoint, path: Path) -> None:
    """Copy every tensor of equal name and shape. In the head, class rows carry over by class name."""
    shared = [name for name in model.names if name in checkpoint.names]
    new_rows = [*range(4), *(4 + model.names.index(name) for name in shared)]
    old_rows = [*range(4), *(4 + checkpoint.names.index(name) for name in shared)]
    head_prefix = f"model.{len(model.model) - 1}."
    tensors = {key: tensor for key, tensor in model.state_dict().items() if tensor.is_floating_point()}
    copied = 0
    for key, tensor in tensors.items():
        old = checkpoint.weights.get(key)
        if old is None or old.shape[1:] != tensor.shape[1:]:
            continue
        if key.startswith(head_prefix):
            tensor[new_rows] = old[old_rows].to(tensor)
            copied += 1
        elif old.shape == tensor.shape:
            tensor.copy_(old)
            copied += 1
    if not copied:
        raise InputError(f"{path}: none of its weights fit this model. Leave out --cfg or --weights.")
    log(f"Starting from {path}: {copied} of {len(tensors)} tensors, {len(shared)} of {len(model.names)} classes.")
