"""All that is counted of one source: its events, its totals and its minutes, across lost connections and restarts."""

import math
from collections.abc import Iterable, Sequence

from utils.core.instances import Instances
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Event, Moment
from utils.video.counting.minutes import Minutes
from utils.video.counting.rows import EventRow, MinuteRow
from utils.video.counting.scene import SceneCounter, no_counts
from utils.video.counting.visits import Visits
from utils.video.tracking.breaks import is_break

PRESENT_SECONDS = 1.0  # an object that was in a zone this shortly before a break was still there


class SourceCounter:
    """The totals are made from the rows that it returns, so they always agree with events.csv."""

    def __init__(self, source: str, settings: DetectSettings, names: Sequence[str], is_live: bool) -> None:
        self.settings = settings
        self.counts = no_counts(settings)
        self.minutes = Minutes(source, list(self.counts), has_clock=is_live)
        self.scene: SceneCounter | None = None  # None before the first frame, and during a break
        self.earlier_ids = 0  # the highest that an earlier run wrote
        self.first_size: tuple[int, int] | None = None
        self._source = source
        self._names = names
        self._is_live = is_live
        self._visits = Visits()
        self._last = Moment(0, 0.0, 0.0)
        self._step = 0.0  # seconds between the last two frames

    def recall_minute(self, row: MinuteRow, reopens: bool) -> None:
        if row.region in self.counts:
            self.minutes.recall_minute(row, reopens)
            self.recall_occupancy(row.region, row.max_occupancy)
            self.recall_time(60 * row.minute + row.seconds_watched)

    def recall_event(self, event: EventRow) -> None:
        self.earlier_ids = max(self.earlier_ids, event.track_id)
        if event.region in self.counts:
            self.counts[event.region].count_kind(event.kind, event.class_name, event.seconds_inside)
            self.minutes.recall_event(event)
            self._visits.note(event)
            self._last = Moment(event.frame, event.seconds, max(event.clock or 0, self._last.clock or 0))

    def recall_occupancy(self, region: str, most: int) -> None:
        self.counts[region].max_occupancy = max(self.counts[region].max_occupancy, most)

    def recall_time(self, clock: float) -> None:
        """The earlier run was still watching then."""
        self._last = self._last._replace(clock=max(clock, self._last.clock or 0))

    def go_on(self) -> None:
        """After all that is recalled."""
        self._visits.interrupt(self._last)

    def see(self, moment: Moment, tracked: Instances, size: tuple[int, int]) -> list[EventRow]:
        now = moment.seconds if moment.clock is None else moment.clock
        rows = self.wait(now)
        step = now - (self._last.seconds if self._last.clock is None else self._last.clock)
        self.first_size = self.first_size or size
        is_new = self.scene is None
        if self.scene is None:
            self.scene = SceneCounter(self.settings, self.first_size, self._names)
            self._visits.resume(now)
        rows += self._counted(self._joined(self.scene.see(moment, tracked, size)))

        occupancy = {name: totals.occupancy for name, totals in self.scene.counts.items()}
        for name, count in occupancy.items():
            self.counts[name].set_occupancy(count)
        self.minutes.watch(now, 0 if is_new else max(step, 0), occupancy)
        self._step, self._last = step if self._last.frame and step < 60 else 0, moment
        return rows

    def wait(self, now: float) -> list[EventRow]:
        """What the passing of time decides, also while no frame comes."""
        if not self._is_live:
            return []
        rows = []
        if self.scene and is_break(now - (self._last.clock or 0), self._step):
            rows = self._interrupt()
            for totals in self.counts.values():
                totals.set_occupancy(0)
        return rows + self._counted(self._visits.given_up(now))

    def finish(self, may_go_on: bool) -> list[EventRow]:
        """If a later run `may_go_on`, the visits that are under way are left open for it."""
        if self._is_live and may_go_on:
            return self._interrupt()
        rows = self._counted(self._joined(self.scene.finish())) if self.scene else []
        self.scene = None
        return rows + self._counted(self._visits.given_up(math.inf))

    def _interrupt(self) -> list[EventRow]:
        if not self.scene:
            return []
        since = self._last.seconds - PRESENT_SECONDS
        events = self._joined(self.scene.finish())
        rows = self._counted(event for event in events if event.kind != "leave" or event.seconds < since)
        self._visits.interrupt(self._last)
        self.scene = None
        return rows

    def _joined(self, events: Iterable[Event]) -> Iterable[EventRow]:
        return self._visits.joined(map(self._row, events))

    def _row(self, event: Event) -> EventRow:
        frame, seconds, clock = event.moment
        inside = None if event.seconds_inside is None else round(event.seconds_inside, 3)
        what = event.region, event.kind, event.track_id, self._names[event.class_id]
        return EventRow(self._source, frame, round(seconds, 3), *what, inside, clock)

    def _counted(self, events: Iterable[EventRow]) -> list[EventRow]:
        rows = list(events)
        for row in rows:
            self.counts[row.region].count_kind(row.kind, row.class_name, row.seconds_inside)
            self.minutes.count(row)
            self._visits.note(row)
        return rows
