"""What an object looks like: the colours of a few bands of its box. It needs no second network."""

import cv2
import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels

BANDS = 4
ROWS, COLUMNS = 5 * BANDS, 6  # of the pixels that are sampled in a box
LOOK_LENGTH = 3 * BANDS
ACROSS, DOWN = np.linspace(0.3, 0.7, COLUMNS), np.linspace(0.08, 0.92, ROWS)  # the edges are mostly background
COLOR_SCALE = np.array([1.0, 3.0, 3.0]) / 255  # of Y, Cr and Cb; light changes the brightness more than the hue
SAME_DISTANCE = 0.06  # looks that are closer speak for one object, and further ones against
LOOK_WEIGHT = 2.0
MOST_FOR, MOST_AGAINST = 2.0, 5.0


def looks_of(image: Pixels, boxes_xyxy: Floats, size: tuple[int, int]) -> Floats:
    """(n, LOOK_LENGTH). `image` may be a smaller copy of the frame, whose `size` the boxes go by."""
    if not len(boxes_xyxy):
        return np.zeros((0, LOOK_LENGTH))
    height, width = image.shape[:2]
    left, top, right, bottom = (boxes_xyxy * np.tile(np.divide((width, height), size), 2)).T[:, :, None]
    xs = (left + (right - left) * ACROSS).clip(0, width - 1).astype(np.intp)
    ys = (top + (bottom - top) * DOWN).clip(0, height - 1).astype(np.intp)
    samples = image.reshape(-1, 3).take(ys[:, :, None] * width + xs[:, None, :], axis=0)  # (n, ROWS, COLUMNS, 3)
    bands = cv2.cvtColor(samples.reshape(len(boxes_xyxy) * BANDS, -1, 3), cv2.COLOR_RGB2YCrCb)
    colors = cv2.reduce(bands, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    return (colors * COLOR_SCALE).reshape(-1, LOOK_LENGTH)


def look_costs(first: Floats, second: Floats) -> Floats:
    """(M, N): below zero for looks that are alike. It is bounded, since light and occlusion change a look."""
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    ratios = np.maximum(squares / BANDS, 1e-9) / SAME_DISTANCE**2
    return (LOOK_WEIGHT * np.log(ratios) / 2).clip(-MOST_FOR, MOST_AGAINST)
