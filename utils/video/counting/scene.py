"""All the lines and zones of one video."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from utils.core.instances import Instances
from utils.errors import InputError
from utils.settings.regions import Region
from utils.settings.schema import Anchor
from utils.video.counting.counters import Event, Moment, objects_in
from utils.video.counting.lines import LineCounter
from utils.video.counting.totals import Counts, RegionTotals
from utils.video.counting.zones import ZoneCounter

# A track has ended once it is unseen for both of these. A tracker gives up on it sooner.
ENDED_SECONDS, ENDED_FRAMES = 3.0, 5


@dataclass(frozen=True)
class CountingPlan:
    lines: tuple[Region, ...]
    zones: tuple[Region, ...]
    anchor: Anchor

    def __post_init__(self) -> None:
        for name, count in Counter(region.name for region in (*self.lines, *self.zones)).items():
            if count > 1:
                raise InputError(f"--line and --zone: {count} are named '{name}'. Give each a name of its own.")

    def no_counts(self) -> Counts:
        lines = {line.name: RegionTotals(is_line=True) for line in self.lines}
        return lines | {zone.name: RegionTotals(is_line=False) for zone in self.zones}


class SceneCounter:
    def __init__(self, plan: CountingPlan, size: tuple[int, int], names: Sequence[str]) -> None:
        self.counts = plan.no_counts()
        self._anchor = plan.anchor
        self._names = names
        self._zones = [ZoneCounter(zone.name, zone.in_pixels(size)) for zone in plan.zones]
        lines = [LineCounter(line.name, line.in_pixels(size)) for line in plan.lines]
        self._counters: list[LineCounter | ZoneCounter] = [*lines, *self._zones]
        self._frame_count = 0
        self._last_seen: dict[int, tuple[float, int]] = {}  # by id: the seconds, and the count of frames

    def see(self, moment: Moment, tracked: Instances) -> list[Event]:
        """The events that this frame decides. They may have happened a little earlier."""
        self._frame_count += 1
        objects = objects_in(tracked, self._anchor)
        events = [event for counter in self._counters for event in counter.see(moment, objects)]
        for zone in self._zones:
            self.counts[zone.name].set_occupancy(zone.occupancy)
        self._last_seen |= {seen.track_id: (moment.seconds, self._frame_count) for seen in objects}
        ended = [
            track_id
            for track_id, (seconds, frame_count) in self._last_seen.items()
            if moment.seconds - seconds > ENDED_SECONDS and self._frame_count - frame_count > ENDED_FRAMES
        ]
        return self._counted(events + self._lose(ended))

    def finish(self) -> list[Event]:
        return self._counted(self._lose(list(self._last_seen)))

    def _lose(self, track_ids: Iterable[int]) -> list[Event]:
        events: list[Event] = []
        for track_id in track_ids:
            del self._last_seen[track_id]
            for counter in self._counters:
                events += counter.lose(track_id)
        return events

    def _counted(self, events: list[Event]) -> list[Event]:
        for event in events:
            self.counts[event.region].count(event, self._names[event.class_id])
        return sorted(events, key=lambda event: event.moment)
