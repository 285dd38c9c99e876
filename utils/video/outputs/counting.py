"""The stage that counts at lines and zones, and writes events.csv."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from utils.core.csv_files import csv_bytes
from utils.core.instances import Instances
from utils.core.logs import warn
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Event, Moment
from utils.video.counting.scene import SceneCounter
from utils.video.counting.totals import Counts
from utils.video.frames import Frame, SourceEnd
from utils.video.outputs.tables import RowFile
from utils.video.sources import Source

EVENTS_HEADER = ("source", "frame", "seconds", "name", "event", "track", "class", "seconds_inside")


class Counting(RowFile):
    def __init__(self, path: Path, settings: DetectSettings, names: Sequence[str], counts: list[Counts]) -> None:
        """Each source's counts are added to `counts` when it begins, and grow there."""
        super().__init__(path, self._new_rows, EVENTS_HEADER)
        self._settings = settings
        self.scenes: dict[Source, SceneCounter] = {}
        self._names = names
        self._counts = counts

    def _new_rows(self, frame: Frame, found: Instances) -> bytes:
        if frame.source not in self.scenes:
            self._warn_of_regions_outside(frame)
            self.scenes[frame.source] = SceneCounter(self._settings, frame.size, self._names)
            self._counts.append(self.scenes[frame.source].counts)
        return self._rows(frame.source, self.scenes[frame.source].see(Moment(frame.number or 1, frame.seconds), found))

    def end_source(self, end: SourceEnd) -> None:
        if scene := self.scenes.pop(end.source, None):
            self.write(self._rows(end.source, scene.finish()))

    def _rows(self, source: Source, events: Sequence[Event]) -> bytes:
        rows = []
        for (number, seconds), region, kind, track_id, class_id, seconds_inside in events:
            inside = None if seconds_inside is None else round(seconds_inside, 3)
            rows.append((source.name, number, round(seconds, 3), region, kind, track_id, self._names[class_id], inside))
        return csv_bytes(rows)

    def _warn_of_regions_outside(self, frame: Frame) -> None:
        for region in (*self._settings.line.regions, *self._settings.zone.regions):
            points = np.array(region.in_pixels(frame.size))
            if (points.min(0) > frame.size).any() or (points.max(0) < 0).any():
                warn(
                    f"{frame.source.name}: {region.name} lies outside the {frame.size[0]}x{frame.size[1]} frame, "
                    "so it counts nothing. Give its points in that frame's pixels, or as shares from 0 to 1."
                )
