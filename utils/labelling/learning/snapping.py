"""From a rough box or a click to the object that is meant."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from utils.core.instances import Instances
from utils.labelling.learning.describing import sides_of
from utils.labelling.learning.features import Features

ROUGH_IOU = 0.4  # a box that overlaps the drawn one less is another object
PROPOSALS_WEIGHT = 0.3  # of the COCO detector's boxes, beside those that have been learnt
LEAST_CONFIDENCE = 0.02


def meant_box(rough_xyxy: Tensor, features: Features, found: Instances | None) -> tuple[Tensor, int | None] | None:
    """Among the candidates `found`, weak ones too, and the proposals. A click is a box with no area.

    A candidate comes with its class.
    """
    boxes, confidence = features.proposals_xyxy, PROPOSALS_WEIGHT * features.objectness
    if found is not None:
        boxes = torch.cat([boxes, torch.tensor(found.boxes_xyxy, dtype=torch.float32)])
        confidence = torch.cat([confidence, torch.tensor(found.confidence)])
    if (rough_xyxy[2:] > rough_xyxy[:2]).all():
        ious = box_iou(boxes, rough_xyxy[None])[:, 0]
        closeness = ious.square() * (ious > ROUGH_IOU)
    else:  # 1 at a box's centre, and 0 at its sides
        offsets = 2 * (rough_xyxy[:2] - (boxes[:, :2] + boxes[:, 2:]) / 2) / sides_of(boxes)
        closeness = (1 - offsets.square()).clamp(min=0).prod(1)
    worth = closeness * confidence * (confidence > LEAST_CONFIDENCE)
    if not worth.any():
        return None
    best = int(worth.argmax())
    row = best - len(features.objectness)
    return boxes[best], int(found.classes[row]) if found is not None and row >= 0 else None
