"""How boxes move: a Kalman filter for each of a box's four numbers, with time in seconds.

Every noise is a share of the object's size, so that one set of figures serves near and far objects at any frame rate.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats

# Each is a standard deviation in object sizes, for the centre's x and y, the width and the height.
BOX_NOISE = np.array([0.06, 0.06, 0.12, 0.12])  # of a detector's box
FIRST_SPEED = np.array([2.0, 2.0, 0.15, 0.15])  # of a new object, in a second
ACCELERATION = np.array([0.4, 0.4, 0.1, 0.1])  # how much the speed changes in a second
MAX_SPREAD = np.array([1.5, 1.5, 0.3, 0.3])  # of a predicted box; a parked car is still found in a time-lapse
TAIL = 4  # Student's degrees of freedom: a partly hidden object's box is far off more often than a Gaussian allows
# What is learned from each video.
LEARNING_RATE = 0.03  # for each detection
JITTER_TO_NOISE = 2.0  # a detector's errors last for some frames, so they are larger than their changes
LEAST_NOISE = 0.3  # times BOX_NOISE
USUAL_ERROR = 0.6  # the mean error, in standard deviations, of a filter that keeps up
MOST_AGILITY = 30.0

# The variances are those of the position, of the position with the speed, and of the speed.
MOTION_FIELDS = [(name, float, 4) for name in ("position", "speed", "position_var", "cross_var", "speed_var", "error")]
Table = NDArray[Any]  # a structured array with a row for each track


def corners_of(positions: Floats) -> Floats:
    half_sides = np.maximum(positions[:, 2:], 0) / 2
    return np.concatenate([positions[:, :2] - half_sides, positions[:, :2] + half_sides], axis=1)


def sizes_of(positions: Floats) -> Floats:
    """(n, 1): the side of a square with each box's area."""
    sides = np.maximum(positions[:, 2:], 1)
    return np.sqrt(sides[:, :1] * sides[:, 1:])


def at_edges(boxes_xyxy: Floats, size: tuple[int, int], share: float) -> NDArray[np.bool_]:
    """(n, 2): whether a box is within this share of its side of the frame's left or right, and top or bottom."""
    room = np.minimum(boxes_xyxy[:, :2], size - boxes_xyxy[:, 2:])
    return room < share * (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2])


def misfit(squares: Floats) -> Floats:
    """The negative log likelihood of errors, (4, ...), that are given in standard deviations and squared."""
    return (TAIL + 1) / 2 * np.log((1 + squares / TAIL).prod(0))


class Motion:
    """The filter of one video. It learns how steady the detector is, and how sharply the objects turn."""

    def __init__(self) -> None:
        self.jitter = BOX_NOISE / JITTER_TO_NOISE  # how much a box's error changes from one frame to the next
        self.agility = 1.0  # people and cars stay near 1; fish, balls and dancers do not

    @property
    def acceleration(self) -> Floats:
        return ACCELERATION * (self.agility, self.agility, 1, 1)

    def start(self, tracks: Table, positions: Floats) -> None:
        sizes = sizes_of(positions)
        tracks["position"] = positions
        tracks["position_var"] = (BOX_NOISE * sizes) ** 2
        tracks["speed_var"] = (FIRST_SPEED * sizes) ** 2

    def advance(self, tracks: Table, seconds: float) -> None:
        drift = (self.acceleration * sizes_of(tracks["position"])) ** 2
        cross_var, speed_var = tracks["cross_var"], tracks["speed_var"]
        tracks["position"] += tracks["speed"] * seconds
        tracks["position_var"] += 2 * seconds * cross_var + seconds**2 * speed_var + drift * seconds**3 / 3
        tracks["cross_var"] += seconds * speed_var + drift * seconds**2 / 2
        tracks["speed_var"] += drift * seconds

    def costs(self, tracks: Table, positions: Floats) -> Floats:
        """(tracks, detections): how unlikely each detection is for each track."""
        sizes = sizes_of(tracks["position"])
        spread = np.minimum(tracks["position_var"] / sizes**2, MAX_SPREAD**2) + BOX_NOISE**2  # (tracks, 4)
        errors = positions.T[:, None, :] - tracks["position"].T[:, :, None]  # (4, tracks, detections)
        squares = errors**2 / (spread * sizes**2).T[:, :, None]
        return misfit(squares) + np.log(spread / BOX_NOISE**2).sum(1, keepdims=True) / 2

    def correct(self, tracks: Table, positions: Floats, is_settled: NDArray[np.bool_]) -> None:
        """Each track takes in its detection, and one that is far off counts for less.

        It learns only from the tracks that are settled: confirmed, and seen in the last frame too.
        """
        sizes = sizes_of(positions)
        error = positions - tracks["position"]
        noise = ((JITTER_TO_NOISE * self.jitter).clip(LEAST_NOISE * BOX_NOISE, BOX_NOISE) * sizes) ** 2
        position_var, cross_var = tracks["position_var"].copy(), tracks["cross_var"].copy()
        squares = error**2 / (position_var + noise)
        error_var = position_var + noise * np.maximum((TAIL + squares) / (TAIL + 1), 1)
        tracks["position"] += position_var / error_var * error
        tracks["speed"] += cross_var / error_var * error
        tracks["position_var"] -= position_var**2 / error_var
        tracks["cross_var"] -= position_var * cross_var / error_var
        tracks["speed_var"] -= cross_var**2 / error_var
        if is_settled.any():
            self._learn(np.abs(error / sizes - tracks["error"])[is_settled], np.sqrt(squares[is_settled, :2]))
        tracks["error"] = error / sizes

    def _learn(self, error_changes: Floats, center_errors: Floats) -> None:
        """Both are capped, so that the boxes of half hidden objects teach little."""
        rate = min(LEARNING_RATE * len(error_changes), 0.3)
        self.jitter += rate * (np.minimum(error_changes, 3 * self.jitter + 1e-4).mean(0) - self.jitter)
        surprise = np.minimum(center_errors, 2).mean() - USUAL_ERROR
        self.agility = min(max(self.agility * np.exp(rate * surprise), 1), MOST_AGILITY)
