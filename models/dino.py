"""DINOv2's vision transformer (Oquab et al., arXiv 2304.07193).

It is written out here, in plain operators, so that a checkpoint runs with torch alone and exports at any size.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.encoder import EncoderSection, FrozenEncoder, number_in, numbers_in
from utils.core.files import typed_path
from utils.core.yaml_files import Node
from utils.errors import InputError
from utils.storage.hub import WEIGHTS_FILE, hub_weights, is_hub_name

SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}  # the width of a token, and the count of blocks
OFFICIAL_PREFIX, OFFICIAL_LICENCE = "facebook/dinov2-", "Apache-2.0"
TOKEN_PIXELS = 14  # the side of a token, as DINOv2 was trained
POSITION_GRID = 37  # the side of its table of positions
HEAD_WIDTH = 64
NORM_EPS = 1e-6
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class DinoSection(EncoderSection):
    """configs/models/dino_n.yaml says what each key means."""

    key = "dino"
    title = "DINOv2"

    weights: str
    size: str
    blocks: tuple[int, ...]

    @classmethod
    def parse_own(cls, keys: dict[str, Node]) -> dict[str, Any]:
        size = keys["size"].choice(SIZES)
        blocks = numbers_in(keys["blocks"], 1, SIZES[size][1])
        learnt = number_in(keys["learnt_blocks"], 0, max(blocks)) if "learnt_blocks" in keys else 0
        return {"weights": keys["weights"].text(), "size": size, "blocks": blocks, "learnt_blocks": learnt}

    @property
    def frozen_blocks(self) -> int:
        return max(self.blocks) - self.learnt_blocks

    @property
    def width(self) -> int:
        return SIZES[self.size][0]

    @property
    def feature_channels(self) -> int:
        return self.width * len(self.blocks)

    def work(self, tokens: Any) -> Any:
        """Floating-point operations, of the linear layers and of attention."""
        return max(self.blocks) * (24 * tokens * self.width**2 + 4 * tokens**2 * self.width)

    def build(self) -> FrozenEncoder:
        return Dino(self)

    def published_weights(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        file, origin = _find_published(self.weights)
        with suppress(safetensors.SafetensorError, KeyError, RuntimeError):
            weights = _with_our_names(safetensors.torch.load_file(file), self)
            if weights["class_token"].shape[2] == self.width:
                return weights, origin
        raise InputError(
            f"{file}: is damaged, or does not hold the weights of {OFFICIAL_PREFIX}{self.size}. "
            "Check `weights` and `size` in the model's `dino:` section."
        )


class Block(nn.Module):
    """DINOv2 scales each branch's channels. Here those scales are part of `attention_out` and `mlp_out`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_count = width // HEAD_WIDTH
        self.attention_norm = nn.LayerNorm(width, NORM_EPS)
        self.attention_in = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width, NORM_EPS)
        self.mlp_in = nn.Linear(width, 4 * width)
        self.mlp_out = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, width) in and out."""
        batch_size, count, width = tokens.shape
        projected = self.attention_in(self.attention_norm(tokens))
        by_head = projected.view(batch_size, count, 3 * self.head_count, HEAD_WIDTH).transpose(1, 2)  # ncnn has no 5-D
        attended = functional.scaled_dot_product_attention(*by_head.split(self.head_count, 1))  # (B, heads, N, 64)
        tokens = tokens + self.attention_out(attended.transpose(1, 2).reshape(batch_size, count, width))
        return tokens + self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(tokens))))


class Dino(FrozenEncoder):
    def __init__(self, section: DinoSection) -> None:
        super().__init__()
        self.section = section
        width = section.width
        with torch.device("meta"):
            self.patches = nn.Conv2d(3, width, TOKEN_PIXELS, TOKEN_PIXELS)
            self.class_token = nn.Parameter(torch.empty(1, 1, width))  # with its position added
            self.positions = nn.Parameter(torch.empty(1, width, POSITION_GRID, POSITION_GRID))
            self.blocks = nn.ModuleList(Block(width) for _ in range(section.frozen_blocks))
            self.learnt.extend(Block(width) for _ in range(section.learnt_blocks))
        self.load_state_dict({name: torch.zeros(blank.shape) for name, blank in self.state_dict().items()}, assign=True)
        self.mean: Tensor
        self.std: Tensor
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        section = self.section
        rows, columns = ((side + section.patch // 2) // section.patch for side in images.shape[2:])
        resized = functional.interpolate(images, (rows * TOKEN_PIXELS, columns * TOKEN_PIXELS), mode="bilinear")
        positions = functional.interpolate(self.positions, (rows, columns), mode="bicubic")
        grid = self.patches((resized - self.mean) / self.std) + positions
        class_tokens = self.class_token.expand(images.shape[0], -1, -1)
        tokens = torch.cat([class_tokens, grid.flatten(2).transpose(1, 2)], 1)

        features = []
        for number, block in enumerate([*self.blocks, *self.learnt], 1):
            tokens = block(tokens)
            if number in section.blocks:
                features.append(functional.layer_norm(tokens[:, 1:], (section.width,), eps=NORM_EPS))
        return torch.cat(features, 2).reshape(-1, rows, columns, section.feature_channels).permute(0, 3, 1, 2)

    def norms_before_linears(self) -> list[tuple[nn.LayerNorm, nn.Linear]]:
        blocks = [block for block in self.modules() if isinstance(block, Block)]
        before_attention = [(block.attention_norm, block.attention_in) for block in blocks]
        return before_attention + [(block.mlp_norm, block.mlp_in) for block in blocks]


def _find_published(source: str) -> tuple[Path, dict[str, str]]:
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


def _with_our_names(published: Mapping[str, Tensor], section: DinoSection) -> dict[str, Tensor]:
    positions = published["embeddings.position_embeddings"]  # (1, 1 + cells, width); the class token's comes first
    weights = {
        "class_token": published["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].mT.unflatten(2, (POSITION_GRID, POSITION_GRID)),
        "patches.weight": published["embeddings.patch_embeddings.projection.weight"],
        "patches.bias": published["embeddings.patch_embeddings.projection.bias"],
    }
    for index in range(max(section.blocks)):
        block = _block_weights(published, f"encoder.layer.{index}")
        place = f"blocks.{index}" if index < section.frozen_blocks else f"learnt.{index - section.frozen_blocks}"
        weights |= {f"{place}.{name}": tensor for name, tensor in block.items()}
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
