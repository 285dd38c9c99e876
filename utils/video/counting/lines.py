"""Count crossings of a line. Going from its first point to its second, "in" is to the right."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from utils.settings.regions import Point
from utils.video.counting.counters import MARGIN, Event, Moment, Seen

# A track that ends on the line has crossed if it was beyond it for this share of its time there.
LINGERING_SHARE = 1 / 3


@dataclass
class Approach:
    """Where an object stands to the line."""

    is_in: bool  # the side that it is known to have been on
    along: float  # its last place, in pixels from the line's first point
    across: float  # above zero is "in"
    last: Seen
    crossed_at: Moment | None = None  # when it last stepped over, between the line's ends
    frames_near: int = 0  # since it first stepped over
    frames_beyond: int = 0


class LineCounter:
    """A crossing counts once the object is clear of the line, so one that jitters on it counts once."""

    def __init__(self, name: str, points: Sequence[Point]) -> None:
        self._name = name
        self._start, end = points
        self._length = math.dist(self._start, end)
        self._direction = (end[0] - self._start[0]) / self._length, (end[1] - self._start[1]) / self._length
        self._approaches: dict[int, Approach] = {}  # by the object's key

    def see(self, key: int, seen: Seen) -> Iterator[Event]:
        run, rise = self._direction
        x, y = seen.point[0] - self._start[0], seen.point[1] - self._start[1]
        along, across = x * run + y * rise, y * run - x * rise
        if key not in self._approaches:
            self._approaches[key] = Approach(across > 0, along, across, seen)
        approach = self._approaches[key]
        approach.last = seen
        self._step(approach, seen.moment, along, across)

        is_clear = max(abs(across), -along, along - self._length) > MARGIN * seen.size  # to a side, or past an end
        if is_clear and approach.frames_near:
            if (across > 0) != approach.is_in:
                yield from self._crossing(approach)
            self._approaches[key] = Approach(across > 0, along, across, seen)

    def lose(self, key: int) -> Iterator[Event]:
        """The object is gone, so what was still open for it is decided."""
        approach = self._approaches.pop(key)
        is_beyond = (approach.across > 0) != approach.is_in
        if is_beyond or approach.frames_beyond > LINGERING_SHARE * approach.frames_near:
            yield from self._crossing(approach)

    def _step(self, approach: Approach, moment: Moment, along: float, across: float) -> None:
        was_beyond, is_beyond = (approach.across > 0) != approach.is_in, (across > 0) != approach.is_in
        if is_beyond and not was_beyond:
            share = approach.across / (approach.across - across)  # of the step, up to the line
            is_between_ends = 0 <= approach.along + share * (along - approach.along) <= self._length
            approach.crossed_at = moment if is_between_ends else None
        if is_beyond:
            approach.frames_beyond += 1
        if approach.frames_beyond:
            approach.frames_near += 1
        approach.along, approach.across = along, across

    def _crossing(self, approach: Approach) -> Iterator[Event]:
        if moment := approach.crossed_at:
            last = approach.last
            yield Event(moment, self._name, "out" if approach.is_in else "in", last.track_id, last.class_id)
