"""From a rough box or a click to the object that is meant."""

import numpy as np

from utils.core.geometry.boxes import Floats, overlaps
from utils.core.instances import Instances

ROUGH_IOU = 0.4  # a box that overlaps the drawn one less is another object
AGREEING_IOU = 0.75  # a drawn box that overlaps the model's more stays as it is
PROPOSALS_WEIGHT = 0.3  # of the COCO detector's boxes, beside those that have been learnt
LEAST_CONFIDENCE = 0.01


def drawn_object(rough_xyxy: Floats, found: Instances) -> tuple[Floats, int | None] | None:
    ious = overlaps(found.boxes_xyxy, rough_xyxy[None])[:, 0]
    return _best(found, ious**2 * (ious > ROUGH_IOU))


def clicked_object(point_xy: Floats, found: Instances, proposals: Instances) -> tuple[Floats, int | None] | None:
    weaker = proposals.with_columns(confidence=PROPOSALS_WEIGHT * proposals.confidence)
    both = Instances.concatenate([found, weaker])
    corner, opposite = both.boxes_xyxy[:, :2], both.boxes_xyxy[:, 2:]
    offsets = (2 * point_xy - corner - opposite) / (opposite - corner)  # 0 at a box's centre, and 1 at its sides
    return _best(both, (1 - offsets**2).clip(min=0).prod(axis=1))


def _best(found: Instances, closeness: Floats) -> tuple[Floats, int | None] | None:
    """Its box, and its class if it has one."""
    worth = closeness * found.confidence * (found.confidence > LEAST_CONFIDENCE)
    if not worth.any():
        return None
    row = np.argmax(worth)
    return found.boxes_xyxy[row], int(found.classes[row]) if found.classes[row] >= 0 else None
