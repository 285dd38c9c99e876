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
    """Where a track stands to the line."""

    is_in: bool  # the side that it is known to have been on
    along: float  # its last place, in pixels from the line's first point
    across: float  # above zero is "in"
    class_id: int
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
        self._approaches: dict[int, Approach] = {}

    def see(self, moment: Moment, objects: Sequence[Seen]) -> Iterator[Event]:
        run, rise = self._direction
        for seen in objects:
            x, y = seen.point[0] - self._start[0], seen.point[1] - self._start[1]
            along, across = x * run + y * rise, y * run - x * rise
            if seen.track_id not in self._approaches:
                self._approaches[seen.track_id] = Approach(across > 0, along, across, seen.class_id)
            approach = self._approaches[seen.track_id]
            approach.class_id = seen.class_id
            self._step(approach, moment, along, across)

            is_clear = abs(across) > MARGIN * (abs(rise) * seen.width + abs(run) * seen.height)
            if is_clear and approach.frames_near:
                if (across > 0) != approach.is_in:
                    yield from self._crossing(seen.track_id, approach)
                self._approaches[seen.track_id] = Approach(across > 0, along, across, seen.class_id)

    def lose(self, track_id: int) -> Iterator[Event]:
        """The track has ended, so what was still open for it is decided."""
        approach = self._approaches.pop(track_id)
        is_beyond = (approach.across > 0) != approach.is_in
        if is_beyond or approach.frames_beyond > LINGERING_SHARE * approach.frames_near:
            yield from self._crossing(track_id, approach)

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

    def _crossing(self, track_id: int, approach: Approach) -> Iterator[Event]:
        if approach.crossed_at:
            yield Event(approach.crossed_at, self._name, "out" if approach.is_in else "in", track_id, approach.class_id)
