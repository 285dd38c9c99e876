"""Carry visits to a zone over a lost connection or a restart, so that a parked car does not enter again each time.

No track outlasts such a break. So an object that is inside when the picture is back is taken for one of its class
that was inside before.
"""

from collections.abc import Iterable, Iterator

from utils.video.counting.counters import Moment
from utils.video.counting.rows import EventRow

FOUND_SECONDS = 2.0  # an object that enters within this time after the break was inside already
DECIDED_SECONDS = 8.0  # by then, all such entries have been reported
LONGEST_BREAK = 600.0  # seconds; after a longer one, the objects are more likely others

Key = tuple[str, int]  # a zone's name, and a track's id


class Visits:
    """Of one live source. Times are Unix times."""

    def __init__(self) -> None:
        self._entries: dict[Key, EventRow] = {}  # that are written, and have no `leave` yet
        self._waiting: list[EventRow] = []  # those of them whose object has not been found again
        self._found: dict[Key, EventRow] = {}  # the others from before the break, by their new tracks
        self._last_seen = Moment(0, 0.0, 0.0)
        self._back_at: float | None = None

    def note(self, event: EventRow) -> None:
        """Every event that is written, or that an earlier run wrote."""
        if event.kind == "enter" and event.clock is not None:
            self._entries[event.region, event.track_id] = event
        elif event.kind == "leave":
            self._entries.pop((event.region, event.track_id), None)

    def interrupt(self, last_seen: Moment) -> None:
        self._waiting, self._found = list(self._entries.values()), {}
        self._last_seen, self._back_at = last_seen, None

    def resume(self, now: float) -> None:
        self._back_at = now

    def joined(self, events: Iterable[EventRow]) -> Iterator[EventRow]:
        """An object that is found again does not enter, and it leaves under the id that it entered with."""
        for event in events:
            key = event.region, event.track_id
            if event.kind == "enter" and (entry := self._waiting_for(event)):
                self._waiting.remove(entry)
                self._found[key] = entry
            elif event.kind == "leave" and key in self._found:
                yield _leaving(self._found.pop(key), Moment(event.frame, event.seconds, event.clock))
            else:
                yield event

    def given_up(self, now: float) -> list[EventRow]:
        """Objects that have not been found in time have left when they were last seen."""
        if self._back_at is None:
            deadline = (self._last_seen.clock or 0) + LONGEST_BREAK
        else:
            deadline = self._back_at + DECIDED_SECONDS
        if now <= deadline:
            return []
        gone, self._waiting = self._waiting, []
        return [_leaving(entry, self._last_seen) for entry in gone]

    def _waiting_for(self, event: EventRow) -> EventRow | None:
        if self._back_at is None or (event.clock or 0) > self._back_at + FOUND_SECONDS:
            return None
        same = (
            entry for entry in self._waiting if (entry.region, entry.class_name) == (event.region, event.class_name)
        )
        return next(same, None)


def _leaving(entry: EventRow, moment: Moment) -> EventRow:
    seconds_inside = round(max((moment.clock or 0) - (entry.clock or 0), 0), 3)
    seconds = round(moment.seconds, 3)
    return entry._replace(
        frame=moment.frame, seconds=seconds, clock=moment.clock, kind="leave", seconds_inside=seconds_inside
    )
