"""Phones store their videos sideways, and front cameras mirrored. A frame's display matrix says how to undo that."""

from typing import Any, NamedTuple

import numpy as np

from utils.core.images import Pixels


class Orientation(NamedTuple):
    """The steps that make a stored frame upright, in this order."""

    swaps_sides: bool = False
    mirrors_x: bool = False
    mirrors_y: bool = False

    def upright(self, pixels: Pixels) -> Pixels:
        if self.swaps_sides:
            pixels = pixels.swapaxes(0, 1)
        if self.mirrors_x:
            pixels = pixels[:, ::-1]
        if self.mirrors_y:
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels)


def orientation_of(av_frame: Any) -> Orientation:
    try:
        matrix = av_frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # side data of a kind that is newer than PyAV, which then gives only the angle
        quarter_turns = round(av_frame.rotation / 90) % 4
        return Orientation(quarter_turns in (1, 3), quarter_turns in (2, 3), quarter_turns in (1, 2))
    if matrix is None:
        return Orientation()
    # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Orientation(swaps_sides=True, mirrors_x=c < 0, mirrors_y=b < 0)
    return Orientation(swaps_sides=False, mirrors_x=a < 0, mirrors_y=d < 0)
