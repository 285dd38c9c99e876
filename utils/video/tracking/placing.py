"""Put detections where their tracks are."""

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, areas, xyxy_to_yolo
from utils.core.instances import Instances
from utils.video.tracking.motion import corners_of


def placed(found: Instances, positions: Floats, estimated: NDArray[np.bool_], size: tuple[int, int]) -> Instances:
    """`positions` are centres and sides in the frame. A row that is `estimated` was detected in another frame.

    A mask, an oriented box or a set of keypoints keeps its form, and is moved only if it is estimated.
    The most confident come first, as in all detections. Estimates that lie outside the frame are left out.
    """
    if found.has_shapes:
        offsets = positions[:, :2] - xyxy_to_yolo(found.boxes_xyxy.astype(float), 1, 1)[:, :2]
        moved = found.shifted(np.where(estimated[:, None], offsets, 0).astype(np.float32)) if estimated.any() else found
        boxes = moved.boxes_xyxy
    else:
        moved, boxes = found, corners_of(positions)
    # Detections from a file may stick out of the frame, and so may their tracks.
    lowest, highest = np.minimum(found.boxes_xyxy[:, :2], 0), np.maximum(found.boxes_xyxy[:, 2:], size)
    boxes = boxes.clip(np.tile(lowest, 2), np.tile(highest, 2)).astype(np.float32)
    order = np.argsort(-found.confidence, kind="stable")
    return moved.with_columns(boxes_xyxy=boxes, estimated=estimated)[order[areas(boxes[order]) > 0]]
