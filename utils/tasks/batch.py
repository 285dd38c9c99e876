"""What one step learns from."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) uint8
    targets: dict[str, Tensor]  # the task's, each (B, ...)
    features: Tensor | None = None  # (B, C, H / 16, W / 16) of a frozen encoder, where they are cached
    precision: str = "fp32"  # that networks run in

    def tensors(self) -> list[Tensor]:
        return [self.images, *self.targets.values(), *([] if self.features is None else [self.features])]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        targets = {name: change(tensor) for name, tensor in self.targets.items()}
        features = None if self.features is None else change(self.features)
        return Batch(change(self.images), targets, features, self.precision)

    def part(self, start: int, stop: int) -> "Batch":
        return self.map(lambda tensor: tensor[start:stop])
