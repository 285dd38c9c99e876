"""A small model with DINOv2, whose two blocks have seeded random weights in the published form."""

import safetensors.torch
import torch
from helpers import TINY_MODEL, write

DINO_SECTION = """\
dino:
  weights: {}
  size: small
  blocks: [1, 2]
  patch: 20
  channels: 16
  add_to: [1, 2]
"""
WIDTH = 384


def dino_model(folder):
    """Writes the weights and the model's YAML in `folder`, and returns the YAML."""
    generator = torch.Generator().manual_seed(0)
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + 37 * 37, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    linear = {f"attention.attention.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    linear |= {"attention.output.dense": (WIDTH, WIDTH), "mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
    ones = {}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for name, shape in linear.items():
            shapes |= {f"{block}.{name}.weight": shape, f"{block}.{name}.bias": shape[:1]}
        for number in (1, 2):
            shapes[f"{block}.norm{number}.bias"] = (WIDTH,)
            ones[f"{block}.norm{number}.weight"] = torch.ones(WIDTH)
            ones[f"{block}.layer_scale{number}.lambda1"] = torch.ones(WIDTH)
    weights = {name: torch.randn(shape, generator=generator) * 0.02 for name, shape in shapes.items()}
    write(folder / "model.safetensors", safetensors.torch.save(weights | ones))
    return write(folder / "dino.yaml", TINY_MODEL + DINO_SECTION.format(folder))
