"""Weights that go into the repository."""

from dataclasses import replace
from pathlib import Path

from utils.storage.checkpoints import load_checkpoint, save_checkpoint


def ship(source: Path, target: Path) -> None:
    """A copy in fp16, without the paths of the machine that trained it."""
    checkpoint = load_checkpoint(source)
    weights = {
        key: tensor.half() if tensor.is_floating_point() else tensor for key, tensor in checkpoint.weights.items()
    }
    settings = checkpoint.settings | {"data": (), "cfg": None, "project": "runs/train"}
    save_checkpoint(target, replace(checkpoint, weights=weights, settings=settings))
