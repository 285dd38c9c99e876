"""What the rest of Lookonce may ask of a kind of shape. Nothing outside this package asks which task it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from utils.core.arrays import Array
from utils.core.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances

# What a head gives, by name. Each is (B, N, ...) for B images and N cells. Every head gives `boxes_xyxy` (B, N, 4),
# in the input's pixels, and `scores` (B, N, classes), from 0 to 1.
Outputs = Mapping[str, Array]


class Task(Protocol):
    """It loads without torch, which only its losses need."""

    name: str

    def decode(self, outputs: Outputs, cells: Array, classes: Array) -> Instances:
        """The objects that NMS has kept, from one image's (N, ...) outputs, and each object's cell and class."""

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """(found, labels): from 0 to 1, how well each detection fits each label, whatever their classes."""

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        """A copy of the image with the objects on it. Earlier ones lie on top."""
