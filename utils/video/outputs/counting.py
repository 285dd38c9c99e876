"""The stage that counts at lines and zones, and writes events.csv."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from utils.core.csv_files import csv_bytes
from utils.core.instances import Instances
from utils.core.logs import warn
from utils.video.counting.counters import Event, Moment
from utils.video.counting.scene import CountingPlan, SceneCounter
from utils.video.counting.totals import Counts
from utils.video.frames import Frame, SourceEnd
from utils.video.outputs.tables import RowFile
from utils.video.sources import Source

EVENTS_HEADER = ("source", "frame", "seconds", "name", "event", "track", "class", "seconds_inside")


class Counting(RowFile):
    def __init__(self, path: Path, plan: CountingPlan, names: Sequence[str], counts: list[Counts]) -> None:
        """Each source's counts are added to `counts` when it begins, and grow there."""
        super().__init__(path)
        self.plan = plan
        self.scenes: dict[Source, SceneCounter] = {}
        self._names = names
        self._counts = counts
        self.write(csv_bytes([EVENTS_HEADER]))

    def process(self, frame: Frame, found: Instances) -> Instances:
        if frame.source not in self.scenes:
            self._warn_of_regions_outside(frame)
            self.scenes[frame.source] = SceneCounter(self.plan, frame.size, self._names)
            self._counts.append(self.scenes[frame.source].counts)
        self._write_events(frame.source, self.scenes[frame.source].see(Moment(frame.number or 1, frame.seconds), found))
        return found

    def end_source(self, end: SourceEnd) -> None:
        if scene := self.scenes.pop(end.source, None):
            self._write_events(end.source, scene.finish())

    def _write_events(self, source: Source, events: Sequence[Event]) -> None:
        rows = []
        for (number, seconds), region, kind, track_id, class_id, seconds_inside in events:
            inside = None if seconds_inside is None else round(seconds_inside, 3)
            rows.append((source.name, number, round(seconds, 3), region, kind, track_id, self._names[class_id], inside))
        self.write(csv_bytes(rows))

    def _warn_of_regions_outside(self, frame: Frame) -> None:
        for region in (*self.plan.lines, *self.plan.zones):
            points = np.array(region.in_pixels(frame.size))
            if (points.min(0) > frame.size).any() or (points.max(0) < 0).any():
                warn(
                    f"{frame.source.name}: {region.name} lies outside the {frame.size[0]}x{frame.size[1]} frame, "
                    "so it counts nothing. Give its points in that frame's pixels, or as shares from 0 to 1."
                )
