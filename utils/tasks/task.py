"""What the rest of Lookonce may ask of a kind of shape. Nothing outside this package asks which task it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from utils.core.arrays import Array
from utils.core.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances

if TYPE_CHECKING:
    from torch import Tensor

    from models.heads import Grid
    from utils.settings.schema import TrainSettings

# What a head gives, by name. Each is (B, N, ...) for B images and N cells. Every head gives `boxes_xyxy` (B, N, 4),
# in the input's pixels, and `scores` (B, N, classes), from 0 to 1.
Outputs = Mapping[str, Array]
# What a batch's images should give, by name. Each is (B, ...), and padded so that few shapes occur.
Targets = Mapping[str, NDArray[Any]]

NORMALIZER = "normalizer"  # among a criterion's sums, the one that each loss is divided by


class Criterion(Protocol):
    """A task's losses. It must read nothing back from the device, so that a step can be a CUDA graph."""

    @property
    def weights(self) -> Mapping[str, float]:
        """Each loss's weight in the total. results.csv and a checkpoint list the losses in this order."""

    def __call__(
        self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor], grids: Sequence[Grid]
    ) -> dict[str, Tensor]:
        """From the model's training outputs: each loss summed over the batch, and the `NORMALIZER`.

        The caller divides, because the sums of all ranks and of all pieces of a batch are added up first.
        """


class Task(Protocol):
    """It loads without torch, which only its losses need."""

    name: str

    def decode(self, outputs: Outputs, cells: Array, classes: Array) -> Instances:
        """The objects that NMS has kept, from one image's (N, ...) outputs, and each object's cell and class."""

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """(found, labels): from 0 to 1, how well each detection fits each label, whatever their classes."""

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        """A copy of the image with the objects on it. Earlier ones lie on top."""

    def targets(self, labels: Instances, image_count: int) -> Targets:
        """From a batch's labels. Their column `image`, which must be sorted, says which image each is on."""

    def draw_targets(self, images: Pixels, targets: Targets, names: Sequence[str]) -> Pixels:
        """A contact sheet of a training batch, (B, H, W, 3), with its targets."""

    def criterion(self, settings: TrainSettings) -> Criterion:
        """The losses, set up from those settings that belong to this task."""
