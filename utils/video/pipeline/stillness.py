"""Tell when a live frame shows nothing new, so that it can keep the last detections and skip the model."""

import cv2
import numpy as np

from utils.core.geometry.boxes import Floats, overlaps
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.video.frames import Frame

CELL = 4  # pixels of the network's input a side: as small as an object can be. A cell's mean has little noise left.
MOST_CHANGE = 8  # of 255, in any cell and any colour
LONGEST_SECONDS = 1.0  # the model looks this often in any case
SAME_IOU = 0.8


class Stillness:
    """Of one source. A frame is skipped only if all of these hold.

    - It looks like the last frame that the model saw, not just like the one before it. So slow changes add up.
    - The model's last two answers agree. So a false box of one frame is not repeated, and if the model sees
      something move that is too faint for the first rule, it gets every frame.
    - The last answer is recent.
    """

    def __init__(self, thresholds: Floats) -> None:
        self._thresholds = thresholds
        self._found: Instances | None = None
        self._seconds, self._size = 0.0, (0, 0)  # of the last frame that the model saw
        self._cells: Pixels | None = None  # None while the answers disagree

    def kept_for(self, frame: Frame) -> Instances | None:
        """The last detections, if they hold for this frame too."""
        if self._cells is None or frame.seconds - self._seconds >= LONGEST_SECONDS or frame.size != self._size:
            return None
        return self._found if cv2.norm(_cells_of(frame), self._cells, cv2.NORM_INF) <= MOST_CHANGE else None

    def remember(self, frame: Frame, found: Instances) -> None:
        """What the model has found in a frame."""
        last = self._found
        agrees = last is not None and self._are_among(found, last) and self._are_among(last, found)
        self._cells = _cells_of(frame) if agrees else None
        self._found, self._seconds, self._size = found, frame.seconds, frame.size

    def _are_among(self, found: Instances, others: Instances) -> bool:
        """Weak boxes come and go with the noise, so only the strong ones need a match."""
        strong = found.boxes_xyxy[found.confidence >= self._thresholds[found.classes]]
        return bool((overlaps(strong, others.boxes_xyxy).max(1, initial=0) >= SAME_IOU).all())


def _cells_of(frame: Frame) -> Pixels:
    """Each cell's mean colour. Halving is several times as fast as shrinking in one step."""
    image = frame.scaled
    long_side = frame.framing._replace(detail=1).long_side(frame.size) / CELL
    while max(image.shape[:2]) > 1.5 * long_side and min(image.shape[:2]) > 1:
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    return image
