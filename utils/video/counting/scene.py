"""All the lines and zones of one video."""

from collections import Counter
from collections.abc import Iterable, Sequence

from utils.core.instances import Instances
from utils.errors import InputError
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Event, Moment, objects_in
from utils.video.counting.lines import LineCounter
from utils.video.counting.totals import Counts, RegionTotals
from utils.video.counting.zones import ZoneCounter

# A track has ended once it is unseen for both of these. A tracker gives up on it sooner.
ENDED_SECONDS, ENDED_FRAMES = 3.0, 5


def no_counts(settings: DetectSettings) -> Counts:
    regions = *settings.line.regions, *settings.zone.regions
    for name, count in Counter(region.name for region in regions).items():
        if count > 1:
            raise InputError(f"--line and --zone: {count} are named '{name}'. Give each a name of its own.")
    return {region.name: RegionTotals(is_line=region in settings.line.regions) for region in regions}


class SceneCounter:
    def __init__(self, settings: DetectSettings, size: tuple[int, int], names: Sequence[str]) -> None:
        self.counts = no_counts(settings)
        self._anchor = settings.anchor
        self._names = names
        self._zones = [ZoneCounter(zone.name, zone.in_pixels(size)) for zone in settings.zone.regions]
        lines = [LineCounter(line.name, line.in_pixels(size)) for line in settings.line.regions]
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
