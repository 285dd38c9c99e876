"""DINOv2's published weights, in the form that Hugging Face keeps them."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from models.dino import POSITION_GRID, Dino
from utils.core.files import typed_path
from utils.errors import InputError
from utils.storage.hub import WEIGHTS_FILE, hub_weights, is_hub_name

OFFICIAL_PREFIX, OFFICIAL_LICENCE = "facebook/dinov2-", "Apache-2.0"


def load_published(dino: Dino) -> dict[str, str]:
    """Fill the network from the hub or the folder that its section names. Returns the weights' origin."""
    file, origin = find_published(dino.section.weights)
    try:
        weights = _with_our_names(safetensors.torch.load_file(file), len(dino.blocks))
        # Checkpoints hold these weights in fp16. Rounded now, they are the same before and after a save.
        dino.load_state_dict({name: tensor.half() for name, tensor in weights.items()})
    except (safetensors.SafetensorError, KeyError, RuntimeError):
        raise InputError(
            f"{file}: is damaged, or does not hold the weights of {OFFICIAL_PREFIX}{dino.section.size}. "
            "Check `weights` and `size` in the model's `dino:` section."
        ) from None
    return origin


def find_published(source: str) -> tuple[Path, dict[str, str]]:
    """The weights' file, downloaded if need be, and their origin."""
    path = typed_path(source)
    if path.exists() or not is_hub_name(source):
        file = path if path.is_file() else path / WEIGHTS_FILE
        origin = {"name": f"DINOv2 ({path.name})", "licence": f"{OFFICIAL_LICENCE}, if they are Meta's own"}
    else:
        licence = OFFICIAL_LICENCE if source.startswith(OFFICIAL_PREFIX) else "see its model card"
        fix = "name its folder under `dino: weights:` in a copy of the model's YAML"
        file = hub_weights(source, "DINOv2", licence, fix)
        origin = {"name": f"DINOv2 ({source})", "licence": licence}
    if not file.is_file():
        raise InputError(
            f"{path.absolute()}: is no folder with DINOv2's {WEIGHTS_FILE}. Name one, or {OFFICIAL_PREFIX}small."
        )
    return file, origin


def _with_our_names(published: Mapping[str, Tensor], block_count: int) -> dict[str, Tensor]:
    positions = published["embeddings.position_embeddings"]  # (1, 1 + cells, width); the class token's comes first
    weights = {
        "class_token": published["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].mT.unflatten(2, (POSITION_GRID, POSITION_GRID)),
        "patches.weight": published["embeddings.patch_embeddings.projection.weight"],
        "patches.bias": published["embeddings.patch_embeddings.projection.bias"],
    }
    for index in range(block_count):
        block = _block_weights(published, f"encoder.layer.{index}")
        weights |= {f"blocks.{index}.{name}": tensor for name, tensor in block.items()}
    return weights


def _block_weights(published: Mapping[str, Tensor], block: str) -> dict[str, Tensor]:
    weights = {}
    for kind in ("weight", "bias"):
        projections = [published[f"{block}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
        weights[f"attention_in.{kind}"] = torch.cat(projections)
        for ours, theirs in (("attention_norm", "norm1"), ("mlp_norm", "norm2"), ("mlp_in", "mlp.fc1")):
            weights[f"{ours}.{kind}"] = published[f"{block}.{theirs}.{kind}"]
    scaled_layers = (
        ("attention_out", "attention.output.dense", "layer_scale1"),
        ("mlp_out", "mlp.fc2", "layer_scale2"),
    )
    for ours, theirs, scale_name in scaled_layers:
        scale = published[f"{block}.{scale_name}.lambda1"]
        weights[f"{ours}.weight"] = published[f"{block}.{theirs}.weight"] * scale[:, None]
        weights[f"{ours}.bias"] = published[f"{block}.{theirs}.bias"] * scale
    return weights
