"""DINOv2's vision transformer (Oquab et al., arXiv 2304.07193), for inference only.

It is written out here, in plain operators, so that a checkpoint runs with torch alone and exports at any size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.dino_section import DinoSection

TOKEN_PIXELS = 14  # the side of a token, as DINOv2 was trained
POSITION_GRID = 37  # the side of its table of positions
HEAD_WIDTH = 64
NORM_EPS = 1e-6
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
        by_head = projected.view(batch_size, count, 3, self.head_count, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(by_head[0], by_head[1], by_head[2])  # (B, heads, N, 64)
        tokens = tokens + self.attention_out(attended.transpose(1, 2).reshape(batch_size, count, width))
        return tokens + self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(tokens))))


class Dino(nn.Module):
    """It is built with no values, which come from the published weights or from a checkpoint."""

    def __init__(self, section: DinoSection) -> None:
        super().__init__()
        self.section = section
        width = section.width
        with torch.device("meta"):
            self.patches = nn.Conv2d(3, width, TOKEN_PIXELS, TOKEN_PIXELS)
            self.class_token = nn.Parameter(torch.empty(1, 1, width))  # with its position added
            self.positions = nn.Parameter(torch.empty(1, width, POSITION_GRID, POSITION_GRID))
            self.blocks = nn.ModuleList(Block(width) for _ in range(max(section.blocks)))
        self.load_state_dict({name: torch.zeros(blank.shape) for name, blank in self.state_dict().items()}, assign=True)
        self.requires_grad_(False)
        self.mean: Tensor
        self.std: Tensor
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) RGB in 0..1 -> (B, feature channels, rows, columns). The tokens cover the whole image."""
        section = self.section
        rows, columns = section.tokens_along(images.shape[2]), section.tokens_along(images.shape[3])
        resized = functional.interpolate(images, (rows * TOKEN_PIXELS, columns * TOKEN_PIXELS), mode="bilinear")
        positions = functional.interpolate(self.positions, (rows, columns), mode="bicubic")
        grid = self.patches((resized - self.mean) / self.std) + positions
        class_tokens = self.class_token.expand(images.shape[0], -1, -1)
        tokens = torch.cat([class_tokens, grid.flatten(2).transpose(1, 2)], 1)

        features = []
        for number, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if number in section.blocks:
                features.append(functional.layer_norm(tokens[:, 1:], (section.width,), eps=NORM_EPS))
        return torch.cat(features, 2).reshape(-1, rows, columns, section.feature_channels).permute(0, 3, 1, 2)
