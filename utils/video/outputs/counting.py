"""The stage that counts at lines and zones, and writes events.csv and minutes.csv."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from utils.core.csv_files import csv_bytes
from utils.core.instances import Instances
from utils.core.logs import log, warn
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Moment
from utils.video.counting.rows import EVENTS_HEADER, MINUTES_HEADER, EventRow, MinuteRow
from utils.video.counting.source_counter import SourceCounter
from utils.video.frames import Frame, SourceEnd
from utils.video.outputs.restart import recall_earlier_runs
from utils.video.outputs.stage import FrameStage
from utils.video.outputs.tables import GrowingFile
from utils.video.outputs.tally import Totals
from utils.video.ranks import with_rank_number
from utils.video.sources import Source


class Counting(FrameStage):
    def __init__(
        self, folder: Path, settings: DetectSettings, names: Sequence[str], sources: Sequence[Source], totals: Totals
    ) -> None:
        """Each source's counts are put in `totals`, and grow there."""
        self.counters = {
            source: SourceCounter(source.name, settings.of_camera(source.name), names, is_live=not source.is_finite)
            for source in sources
        }
        # Each live source that has not ended, with the seconds that its last frame took to get here.
        self._live = {source: 0.0 for source in sources if not source.is_finite}
        self._may_go_on = settings.exist_ok
        totals.counts |= {source.name: counter.counts for source, counter in self.counters.items()}

        events_file, minutes_file = (with_rank_number(folder / name) for name in ("events.csv", "minutes.csv"))
        if recalled := recall_earlier_runs(events_file, minutes_file, self.counters):
            log(f"Going on from the {recalled:,} events in {events_file}.")
        elif self._live and not settings.exist_ok:
            log(f"To go on with the same files and totals after a restart, give --name {folder.name} --exist-ok.")
        self._events = GrowingFile(events_file, EVENTS_HEADER, goes_on=True)
        self._minutes = GrowingFile(minutes_file, MINUTES_HEADER, goes_on=True)

    def process(self, frame: Frame, found: Instances) -> Instances:
        counter = self.counters[frame.source]
        if not counter.first_size:
            _warn_of_regions_outside(frame, counter.settings)
        if counter.earlier_ids:  # so that an id in events.csv stays one object's
            found = found.with_columns(track_id=found.track_id + counter.earlier_ids)
        if frame.clock is not None:
            self._live[frame.source] = time.time() - frame.clock
        events = counter.see(Moment(frame.number or 1, frame.seconds, frame.clock), found, frame.size)
        self._write(events, counter.minutes.close_until(frame.seconds) if frame.clock is None else [])
        return found

    def tick(self) -> None:
        for source, delay in self._live.items():
            counter, now = self.counters[source], time.time() - delay  # so that a slow model is not a lost camera
            self._write(counter.wait(now), counter.minutes.close_until(now))

    def end_source(self, end: SourceEnd) -> None:
        self._live.pop(end.source, None)
        counter = self.counters[end.source]
        self._write(counter.finish(self._may_go_on), counter.minutes.close_all())

    def close(self, failed: bool) -> None:
        with ExitStack() as stack:
            stack.callback(self._events.close)
            stack.callback(self._minutes.close)

    def _write(self, events: Sequence[EventRow], minutes: Sequence[MinuteRow]) -> None:
        """The events come first: a restart can make the minutes from them, but not the other way round."""
        for file, rows in ((self._events, events), (self._minutes, minutes)):
            if rows:
                file.write(csv_bytes(row.cells() for row in rows))


def _warn_of_regions_outside(frame: Frame, settings: DetectSettings) -> None:
    for region in (*settings.line.regions, *settings.zone.regions):
        points = np.array(region.in_pixels(frame.size))
        if (points.min(0) > frame.size).any() or (points.max(0) < 0).any():
            warn(
                f"{frame.source.name}: {region.name} lies outside the {frame.size[0]}x{frame.size[1]} frame, "
                "so it counts nothing. Give its points in that frame's pixels, or as shares from 0 to 1."
            )
