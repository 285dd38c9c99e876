"""The `dino:` section of a model YAML."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from models.layers import MAX_CHANNELS, Layer
from utils.core.yaml_files import Node
from utils.settings.values import Range

SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}  # the width of a token, and the count of blocks
FEATURE_STRIDE = 16  # of the map that the tokens are resampled to
KEYS = ("weights", "size", "blocks", "patch", "channels", "add_to")


@dataclass(frozen=True)
class DinoSection:
    """configs/models/dino_n.yaml says what each means."""

    weights: str
    size: str
    blocks: tuple[int, ...]
    patch: int
    channels: int
    add_to: tuple[int, ...]

    @property
    def width(self) -> int:
        return SIZES[self.size][0]

    @property
    def feature_channels(self) -> int:
        return self.width * len(self.blocks)

    def tokens_along(self, pixels: int) -> int:
        """How many tokens cover a side of the network's input."""
        return (pixels + self.patch // 2) // self.patch

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"blocks": list(self.blocks), "add_to": list(self.add_to)}


def parse_dino(node: Node, layers: Sequence[Layer]) -> DinoSection:
    keys = node.mapping(KEYS)
    if missing := [key for key in KEYS if key not in keys]:
        raise node.error(f"dino lacks {', '.join(missing)}. configs/models/dino_n.yaml has every key.")
    size = keys["size"].choice(SIZES)
    add_to = _numbers(keys["add_to"], 0, len(layers) - 2)
    if any(layers[index].module == "Timm" for index in add_to):
        raise keys["add_to"].error("a Timm layer gives several maps. Name its Stage layers.")
    if max(layer.stride for layer in layers) % FEATURE_STRIDE:
        raise node.error(f"dino needs a model with a layer of stride {FEATURE_STRIDE}, or a multiple of it.")
    return DinoSection(
        weights=keys["weights"].text(),
        size=size,
        blocks=_numbers(keys["blocks"], 1, SIZES[size][1]),
        patch=_number(keys["patch"], 7, 2 * FEATURE_STRIDE),
        channels=_number(keys["channels"], 1, MAX_CHANNELS // 2),
        add_to=add_to,
    )


def _number(node: Node, low: int, high: int) -> int:
    Range(low, high).check(node.integer(), node)
    return node.integer()


def _numbers(node: Node, low: int, high: int) -> tuple[int, ...]:
    numbers = {_number(item, low, high) for item in node.one_or_many()}
    if not numbers:
        raise node.error("the list is empty. Give it at least one number.")
    return tuple(sorted(numbers))
