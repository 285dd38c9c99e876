"""What the rest of Lookonce may ask of a kind of shape. Nothing outside this package asks which task it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array
from utils.core.geometry.boxes import Floats
from utils.core.geometry.task_spec import TaskSpec
from utils.core.images import Pixels
from utils.core.instances import Instances

if TYPE_CHECKING:
    from torch import Tensor

    from models.heads import Grid
    from utils.settings.training import Plan

# What a head gives, by name. Each is (B, N, ...) for B images and N cells. Every head gives `boxes_xyxy` (B, N, 4),
# in the input's pixels, and `scores` (B, N, classes), from 0 to 1. A shape head adds `fields` (B, N, F), and one for
# masks also `prototypes` (B, C, rows, columns).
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


class View(NamedTuple):
    """How one image was shown to the network."""

    input_size: tuple[int, int]  # width and height, with the padding
    to_image: Floats  # (2, 3) from the input's pixels to the original image's


class Task(Protocol):
    """It loads without torch, which only its losses need."""

    spec: TaskSpec
    max_scored: int  # how many detections of a class COCO scores in an image
    same_object_iou: float  # from this IoU of their upright boxes, two shapes are of one object, however badly they fit

    @property
    def can_mirror(self) -> bool:
        """Whether it is known what its shapes become in a mirror."""

    def with_sides_swapped(self, instances: Instances, is_mirrored: NDArray[np.bool_]) -> Instances:
        """For objects that have been moved already: in a mirror, a left hand is a right one."""

    def completed(self, outputs: Outputs) -> Outputs:
        """A back end's outputs, with all that NMS needs: upright boxes, and `corners` if it is to compare those."""

    def decode(self, outputs: Outputs, cells: Array, classes: Array, view: View) -> Instances:
        """The objects that NMS has kept, from one image's outputs, and each object's cell and class.

        The boxes and corners among `outputs` are in the original image's pixels already.
        """

    def joined(self, parts: Instances, box_xyxy: Floats) -> Instances:
        """One object with this box, from its parts in several tiles, of which the most confident comes first."""

    def unscored(self, labels: Instances) -> NDArray[np.bool_]:
        """The crowds, and the labels that lack the shape. A detection on one is neither right nor wrong."""

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """(found, labels): from 0 to 1, how well each detection fits each label, whatever their classes."""

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        """A copy of the image with the objects on it. Earlier ones lie on top."""

    def sketches(self, instances: Instances) -> list[list[Floats]]:
        """For the report: each object as a few (P, 2) lines, where none means its box.

        Keypoints follow in their order, each (1, 3): x, y, and whether it is seen.
        """

    def shape_values(self, found: Instances) -> dict[str, list[Any]]:
        """The shapes as users get them: an array for each object, under its key in JSON."""

    def targets(self, labels: Instances, image_count: int) -> Targets:
        """From a batch's labels. Their column `image`, which must be sorted, says which image each is on."""

    def draw_targets(self, images: Pixels, targets: Targets, names: Sequence[str]) -> Pixels:
        """A contact sheet of a training batch, (B, H, W, 3), with its targets."""

    def criterion(self, plan: Plan) -> Criterion:
        """The losses, set up from those settings that belong to this task."""
