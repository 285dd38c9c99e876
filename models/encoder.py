"""A frozen encoder: a pretrained network that never learns, and whose features are added into a detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from models.layers import MAX_CHANNELS, Layer
from utils.core.yaml_files import Node
from utils.settings.values import Range

FEATURE_STRIDE = 16  # of the map that the tokens are resampled to
COARSEST_PATCH = 2 * FEATURE_STRIDE


@dataclass(frozen=True)
class EncoderSection(ABC):
    """An encoder as a model's YAML describes it. A subclass adds its own keys as fields."""

    key: ClassVar[str]  # of the section
    title: ClassVar[str]

    patch: int  # side of the square of pixels that becomes one token
    channels: int  # of the learnt map that is made from the features
    add_to: tuple[int, ...]  # the layers to whose outputs that map is added
    # So many of its last blocks learn after all. They are the network's `learnt`, and rule the feature cache out.
    learnt_blocks: int = field(default=0, kw_only=True)

    @classmethod
    def parse(cls, node: Node, layers: Sequence[Layer]) -> "EncoderSection":
        keys = node.mapping([*cls.__match_args__, "learnt_blocks"])
        if missing := [key for key in cls.__match_args__ if key not in keys]:
            raise node.error(f"{cls.key} lacks {', '.join(missing)}. Its models in configs/models have every key.")
        add_to = numbers_in(keys["add_to"], 0, len(layers) - 2)
        if any(layers[index].module == "Timm" for index in add_to):
            raise keys["add_to"].error("a Timm layer gives several maps. Name its Stage layers.")
        if max(layer.stride for layer in layers) % FEATURE_STRIDE:
            raise node.error(f"{cls.key} needs a model with a layer of stride {FEATURE_STRIDE}, or a multiple of it.")
        patch = number_in(keys["patch"], 7, COARSEST_PATCH)
        return cls(patch, number_in(keys["channels"], 1, MAX_CHANNELS // 2), add_to, **cls.parse_own(keys))

    @classmethod
    def parse_own(cls, keys: dict[str, Node]) -> dict[str, Any]:
        return {}

    def to_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}

    @property
    @abstractmethod
    def feature_channels(self) -> int: ...

    @abstractmethod
    def work(self, tokens: Any) -> Any:
        """What an input of so many tokens costs, in any unit that time is proportional to. It takes arrays too."""

    @abstractmethod
    def build(self) -> "FrozenEncoder":
        """With blank weights."""

    @abstractmethod
    def published_weights(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """The network's state, downloaded if need be, and its origin: a `name` and a `licence`."""


class FrozenEncoder(nn.Module):
    """Its `forward` takes (B, 3, H, W) RGB in 0..1, and gives (B, feature channels, rows, columns) of tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.learnt = nn.ModuleList()

    def freeze(self) -> "FrozenEncoder":
        self.requires_grad_(False).learnt.requires_grad_(True)
        return self

    def norms_before_linears(self) -> list[tuple[nn.LayerNorm, nn.Linear]]:
        """Between these, an INT8 export may move each channel's scale."""
        return []


def numbers_in(node: Node, low: int, high: int) -> tuple[int, ...]:
    numbers = {number_in(item, low, high) for item in node.one_or_many()}
    if not numbers:
        raise node.error("the list is empty. Give it at least one number.")
    return tuple(sorted(numbers))


def number_in(node: Node, low: int, high: int) -> int:
    Range(low, high).check(node.integer(), node)
    return node.integer()
