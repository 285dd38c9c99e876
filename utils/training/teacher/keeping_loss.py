"""How far a model's outputs for the kept classes are from those of its start."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from utils.tasks.box_loss import giou

# Each is relative to the weight of the scores' divergence.
LOGIT_WEIGHT = 0.01
BOX_WEIGHT = 5  # times the start's score in that cell
BOX_WEIGHT_ANYWHERE = 0.02
SHIFT_WEIGHT, ON_LABEL_WEIGHT = 0.3, 2  # factors on LOGIT_WEIGHT


def keeping_loss(
    outputs: Mapping[str, Tensor], taught: Mapping[str, Tensor], kept: Tensor, is_labelled: Tensor
) -> Tensor:
    """(B,). `is_labelled` is (B, N): the cells on labelled objects, where the label has the say on the box."""
    true_logits, logits = (one["logits"].index_select(2, kept) for one in (taught, outputs))  # (B, N, kept)
    true_scores = true_logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(true_logits, true_scores, reduction="none")
    divergence = functional.binary_cross_entropy_with_logits(logits, true_scores, reduction="none") - entropy

    boxes, true_boxes = (one["boxes_xyxy"].flatten(0, 1).T for one in (outputs, taught))  # (4, B * N)
    box_weights = torch.where(is_labelled, 0, BOX_WEIGHT * true_scores.amax(2) + BOX_WEIGHT_ANYWHERE)
    box_losses = (1 - giou(boxes, true_boxes)).view_as(box_weights) * box_weights
    return (divergence.sum(2) + LOGIT_WEIGHT * _drift(logits - true_logits, is_labelled) + box_losses).sum(1)


def _drift(change: Tensor, is_labelled: Tensor) -> Tensor:
    """(B, N, kept) -> (B, N). The start sees something in few cells, so its logits are held in all the others too.

    A shift of all of a cell's logits is a change of objectness, which a new class needs. So it costs little, and
    nothing on a labelled object.
    """
    shift = change.mean(2)
    pattern = functional.smooth_l1_loss(change, shift[..., None].expand_as(change), reduction="none").mean(2)
    level = functional.smooth_l1_loss(shift, torch.zeros_like(shift), reduction="none")
    return torch.where(is_labelled, ON_LABEL_WEIGHT * pattern, pattern + SHIFT_WEIGHT * level)
