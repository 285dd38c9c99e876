"""All the lines and zones of one video."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from utils.core.instances import Instances
from utils.errors import InputError
from utils.settings.regions import Point, Region
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Event, Moment, Seen, objects_in
from utils.video.counting.lines import LineCounter
from utils.video.counting.objects import Objects
from utils.video.counting.totals import Counts, RegionTotals
from utils.video.counting.zones import ZoneCounter


def no_counts(settings: DetectSettings) -> Counts:
    regions = *settings.line.regions, *settings.zone.regions
    for name, count in Counter(region.name for region in regions).items():
        if count > 1:
            raise InputError(f"--line and --zone: {count} are named '{name}'. Give each a name of its own.")
    return {region.name: RegionTotals(is_line=region in settings.line.regions) for region in regions}


class SceneCounter:
    """It counts in the first frame's pixels, so lines and zones follow a stream that changes its size."""

    def __init__(self, settings: DetectSettings, size: tuple[int, int], names: Sequence[str]) -> None:
        self.counts = no_counts(settings)
        self._anchor = settings.anchor
        self._names = names
        self._first_size = size
        self._scale = 1.0, 1.0  # from the first frame to the latest
        self._zones = [ZoneCounter(zone.name, zone.in_pixels(size)) for zone in settings.zone.regions]
        lines = [LineCounter(line.name, line.in_pixels(size)) for line in settings.line.regions]
        self._counters: list[LineCounter | ZoneCounter] = [*lines, *self._zones]
        self._objects = Objects()

    def points_of(self, region: Region) -> list[Point]:
        """In the latest frame's pixels."""
        return [(x * self._scale[0], y * self._scale[1]) for x, y in region.in_pixels(self._first_size)]

    def see(self, moment: Moment, tracked: Instances, size: tuple[int, int] | None = None) -> list[Event]:
        """The events that this frame decides. They may have happened a little earlier."""
        if size:
            self._scale = size[0] / self._first_size[0], size[1] / self._first_size[1]
        if self._scale != (1, 1):
            tracked = tracked.scaled(np.reciprocal(self._scale))
        in_frame = objects_in(tracked, moment, self._anchor, self._first_size)
        for zone in self._zones:
            self.counts[zone.name].set_occupancy(zone.count_inside(in_frame))
        events = self._see(self._objects.see(moment.seconds, in_frame))
        return self._counted(events + self._lose(self._objects.drop_gone(moment.seconds)))

    def finish(self) -> list[Event]:
        events = self._see(self._objects.take_new())
        return self._counted(events + self._lose(self._objects.drop_all()))

    def _see(self, objects: Iterable[tuple[int, Seen]]) -> list[Event]:
        return [event for key, seen in objects for counter in self._counters for event in counter.see(key, seen)]

    def _lose(self, keys: Iterable[int]) -> list[Event]:
        return [event for key in keys for counter in self._counters for event in counter.lose(key)]

    def _counted(self, events: list[Event]) -> list[Event]:
        for event in events:
            self.counts[event.region].count(event, self._names[event.class_id])
        return sorted(events, key=lambda event: event.moment.seconds)
