"""How far each labelled point is off, for its object's size, and whether each point is labelled at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from models.heads import Grid
from utils.core.geometry.keypoints import NOT_LABELLED
from utils.tasks.box_assignment import Assignment
from utils.tasks.box_loss import ShapeCriterion, learning_cells

# Of the object's size. The loss is linear in nearer misses, and logarithmic in further ones. OKS itself would give no
# gradient to a point that is far off, as all are at first.
NEAR_MISS = 0.2


@dataclass(frozen=True)
class KeypointCriterion(ShapeCriterion):
    shape_weights = (("point", 2.0), ("seen", 0.5))

    def shape_losses(
        self,
        outputs: Mapping[str, Tensor],
        targets: Mapping[str, Tensor],
        assignment: Assignment,
        grids: Sequence[Grid],
    ) -> dict[str, Tensor]:
        cells, objects, quality = learning_cells(assignment, targets["classes"].shape[1])
        truth, boxes = targets["keypoints"].flatten(0, 1)[objects], targets["boxes_xyxy"].flatten(0, 1)[objects]
        is_labelled = (truth[..., 2] > NOT_LABELLED).float()  # (cells, K)
        counts = is_labelled.sum(1)
        quality = quality * (counts > 0)  # an object with no labelled point says nothing of its points

        sizes = (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True).sqrt().clamp(min=1)
        offsets = outputs["points"].flatten(0, 1)[cells] - truth[..., :2]
        distances = (offsets.square().sum(2) + 1e-6).sqrt() / sizes
        point_losses = ((distances / NEAR_MISS).log1p() * is_labelled).sum(1) / counts.clamp(min=1)
        logits = outputs["point_logits"].flatten(0, 1)[cells][..., 0]
        seen_losses = functional.binary_cross_entropy_with_logits(logits, is_labelled, reduction="none").mean(1)
        return {"point": (point_losses * quality).sum(), "seen": (seen_losses * quality).sum()}
