"""One source's totals for each minute. Every event is in exactly one minute's row, also across a restart."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from utils.video.counting.rows import SUMMED_KINDS, EventRow, MinuteRow

WAITING_SECONDS = 15  # events are decided a little after they happen, so a minute stays open for this much longer


@dataclass
class Minute:
    events: Counter[tuple[str, str]] = field(default_factory=Counter)  # by region and kind
    max_occupancy: Counter[str] = field(default_factory=Counter)  # by region
    seconds_watched: float = 0.0


def oldest_open_minute(now: float) -> int:
    return int((now - WAITING_SECONDS) // 60)


class Minutes:
    """Times are Unix times, or for a file the seconds from its start."""

    def __init__(self, source: str, regions: Sequence[str], has_clock: bool) -> None:
        self._source = source
        self._regions = regions
        self._has_clock = has_clock
        self._open: defaultdict[int, Minute] = defaultdict(Minute)
        self._oldest_open = 0
        self._in_earlier_rows: Counter[tuple[str, str]] = Counter()  # events, by region and kind

    def watch(self, now: float, seconds: float, occupancy: Mapping[str, int]) -> None:
        """For a frame that stands for so many `seconds`."""
        minute = self._minute_at(now)
        minute.seconds_watched += seconds
        minute.max_occupancy |= Counter(occupancy)

    def count(self, event: EventRow) -> None:
        if event.kind in SUMMED_KINDS:
            minute = self._minute_at(event.seconds if event.clock is None else event.clock)
            minute.events[event.region, event.kind] += 1

    def close_until(self, now: float) -> list[MinuteRow]:
        self._oldest_open = oldest_open_minute(now)
        return self._closed([number for number in self._open if number < self._oldest_open])

    def close_all(self) -> list[MinuteRow]:
        return self._closed(list(self._open))

    def recall_minute(self, row: MinuteRow, reopens: bool) -> None:
        """An earlier run's. If it `reopens`, the row is written anew, with the events that are recalled for it."""
        if reopens:
            self._open[row.minute].seconds_watched = row.seconds_watched
            self._open[row.minute].max_occupancy[row.region] = row.max_occupancy
            return
        self._oldest_open = row.minute + 1
        for kind, count in zip(SUMMED_KINDS, row.sums, strict=True):
            self._in_earlier_rows[row.region, kind] += count

    def recall_event(self, event: EventRow) -> None:
        """After all of `recall_minute`. The events beyond those that the rows hold were still to be written."""
        if self._in_earlier_rows[event.region, event.kind]:
            self._in_earlier_rows[event.region, event.kind] -= 1
        elif event.clock is not None:
            self.count(event)

    def _minute_at(self, time: float) -> Minute:
        """If that minute's rows are written, the next one that is open."""
        return self._open[max(int(time // 60), self._oldest_open)]

    def _closed(self, numbers: Sequence[int]) -> list[MinuteRow]:
        rows = []
        for number in sorted(numbers):
            minute = self._open.pop(number)
            for region in self._regions:
                sums = tuple(minute.events[region, kind] for kind in SUMMED_KINDS)
                figures = sums, minute.max_occupancy[region], min(minute.seconds_watched, 60.0)
                rows.append(MinuteRow(number, self._has_clock, self._source, region, *figures))
        return rows
