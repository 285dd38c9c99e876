"""A track's path through the frames before and after each one: gaps are filled, and the detector's jitter is evened."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from utils.core.geometry.boxes import Floats

CENTER_SECONDS, SIDE_SECONDS = 0.25, 0.35  # the standard deviations of the weights
MOST_CORRECTION = 6.0  # times the jitter; where detections are steady, a sharp turn is real
MAX_STEPS = 20_000  # of the even grid, which a jump in the time stamps would make huge


def smooth_path(
    seconds: Floats, positions: Floats, wanted_seconds: Floats, step_seconds: float, agility: float
) -> Floats:
    """From (n,) times and (n, 4) positions, the positions at the wanted times."""
    straight = _interpolated(wanted_seconds, seconds, positions)
    if len(seconds) < 3:
        return straight
    steps = int(np.clip(round((seconds[-1] - seconds[0]) / step_seconds), 2, MAX_STEPS))
    grid = np.linspace(seconds[0], seconds[-1], steps + 1)
    even, grid_step = _interpolated(grid, seconds, positions), grid[1] - grid[0]
    centers = _local_lines(even[:, :2], CENTER_SECONDS / agility / grid_step)
    smooth = np.concatenate([centers, _local_lines(even[:, 2:], SIDE_SECONDS / grid_step)], axis=1)
    limit = MOST_CORRECTION * _jitter(seconds, positions)
    return straight + (_interpolated(wanted_seconds, grid, smooth) - straight).clip(-limit, limit)


def _interpolated(wanted_seconds: Floats, seconds: Floats, positions: Floats) -> Floats:
    return np.stack([np.interp(wanted_seconds, seconds, column) for column in positions.T], axis=1)


def _local_lines(values: Floats, deviation: float) -> Floats:
    """Each row becomes the value of a line fitted around it. Unlike a mean, that does not lag at the ends."""
    reach = min(int(3 * deviation) + 1, len(values))
    offsets = np.arange(-reach, reach + 1)
    weights = np.exp(-((offsets / deviation) ** 2) / 2)

    def moment(series: Floats, power: int) -> Floats:
        padded = np.pad(series, ((reach, reach), (0, 0)))
        windows = sliding_window_view(padded, len(offsets), axis=0)  # (n, columns, offsets)
        return windows @ (weights * offsets**power)

    total, first, second = (moment(np.ones((len(values), 1)), power) for power in range(3))
    second = second + 1e-9  # where frames are so far apart that only the row itself has weight
    return (second * moment(values, 0) - first * moment(values, 1)) / (total * second - first**2)


def _jitter(seconds: Floats, positions: Floats) -> Floats:
    """(4,): how far a detection lies, as a rule, from the line between its neighbours."""
    shares = ((seconds[1:-1] - seconds[:-2]) / (seconds[2:] - seconds[:-2]))[:, None]
    between = positions[:-2] + shares * (positions[2:] - positions[:-2])
    return np.median(np.abs(positions[1:-1] - between), axis=0)
