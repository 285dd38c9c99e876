"""How far a camera has panned, by phase correlation of its frames' backgrounds."""

import cv2
import numpy as np

from utils.core.geometry.affine import scale_and_shift
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels

THUMBNAIL = (96, 72)
MIN_RESPONSE = 0.15  # a lower peak is chance, as after a cut or on a plain wall
MIN_SHIFT = 0.25  # thumbnail pixels; less is noise on a fixed camera, or a pan that the tracks' speeds take up
# Noise, or one thing that moves before a plain wall, gives a peak too. So a shift must explain much of the picture.
CELLS = (8, 6)
LEAST_CELLS = 0.25  # of all
MOST_LEFT = 0.7  # of a cell's change, once the shift is taken off
NOISE = 0.3  # grey levels of change that are left in any case
WINDOW = cv2.createHanningWindow(THUMBNAIL, cv2.CV_32F)


class Camera:
    def __init__(self) -> None:
        self.offset = np.zeros(2)  # how far the background has moved since the first frame, in pixels
        self._last: Floats | None = None

    def follow(self, image: Pixels, boxes_xyxy: Floats, size: tuple[int, int]) -> None:
        """`image` may be a smaller copy of the frame, whose `size` the boxes go by."""
        scale = np.divide(THUMBNAIL, size)
        background = _background(image, boxes_xyxy * np.tile(scale, 2))
        if self._last is not None:
            shift, response = cv2.phaseCorrelate(self._last * WINDOW, background * WINDOW)
            is_peak = response > MIN_RESPONSE and np.linalg.norm(shift) > MIN_SHIFT
            if is_peak and _explained_share(self._last, background, np.array(shift)) >= LEAST_CELLS:
                self.offset = self.offset + shift / scale
        self._last = background


def _background(image: Pixels, boxes_xyxy: Floats) -> Floats:
    """A thumbnail's fine detail, with the objects blanked: their motion is their own."""
    doubled = cv2.resize(image, (2 * THUMBNAIL[0], 2 * THUMBNAIL[1]), interpolation=cv2.INTER_LINEAR)
    grey = cv2.pyrDown(cv2.cvtColor(doubled, cv2.COLOR_RGB2GRAY)).astype(np.float32)
    detail = grey - cv2.blur(grey, (5, 5))
    for left, top, right, bottom in (boxes_xyxy + np.array([-1, -1, 2, 2])).clip(0).astype(int).tolist():
        detail[top:bottom, left:right] = 0
    return detail


def _explained_share(before: Floats, after: Floats, shift: Floats) -> float:
    """Of the cells: those whose change is mostly this shift."""
    moved = cv2.warpAffine(before, scale_and_shift(offsets_xy=shift), THUMBNAIL)
    change, left = (cv2.resize(np.abs(after - one), CELLS, interpolation=cv2.INTER_AREA) for one in (before, moved))
    return float(np.mean(left + NOISE < MOST_LEFT * change))
