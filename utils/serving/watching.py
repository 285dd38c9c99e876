"""The server's cameras: detect.py's own pipeline on a thread, and the latest of what it sees and counts."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from utils.core.instances import Instances
from utils.core.logs import log
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings, ServeSettings, SourceSettings
from utils.storage.run_folders import create_run_folder
from utils.video.counting.rows import clock_text
from utils.video.frames import Detected, Frame, SourceEnd
from utils.video.outputs.building import alone_in, build_stages, checked, writes_files
from utils.video.outputs.running import run_sources
from utils.video.outputs.stage import FrameStage
from utils.video.outputs.tally import Totals
from utils.video.pipeline.finders import Finder
from utils.video.pipeline.flow import sources_of
from utils.video.sources import Source
from utils.video.tracking.breaks import BREAK_SECONDS

COUNTS_FORMAT = 1


class Watch(FrameStage):
    """The pipeline's last stage. Requests read only `report` and `latest`, whose values are replaced whole."""

    def __init__(self, serve_settings: ServeSettings) -> None:
        shared = {field.name: getattr(serve_settings, field.name) for field in fields(SourceSettings)}
        self.settings = checked(replace(resolve_settings(DetectSettings, {"nosave": True}), **shared))
        self.sources = _watched_sources(self.settings)
        self.folder: Path | None = None
        self.totals = Totals()
        self.latest: dict[str, Detected] = {}  # by the source's name
        self._first_sizes: dict[Source, tuple[int, int]] = {}
        self._seen_at: dict[Source, float] = {}  # by the monotonic clock
        self._frames: Counter[Source] = Counter()
        self._skipped: Counter[Source] = Counter()
        self._ended: set[Source] = set()
        self._pipeline: Future[None] | None = None
        self.tick()

    @contextmanager
    def running(self, finder: Finder) -> Iterator[None]:
        """The pipeline's error, such as a full disk, is raised at the block's end."""
        if not self.sources:
            yield
            return
        if writes_files(self.settings):
            self.folder = create_run_folder(self.settings)
            log(f"Events and each minute's totals go to {self.folder}")
        folder, stop = self.folder or Path(), threading.Event()
        with alone_in(folder, self.settings, self.sources), ThreadPoolExecutor(1, "cameras") as thread:
            stages = [*build_stages(self.settings, finder, self.sources, folder, self.totals), self]
            self.tick()  # so that the first answer has the totals of earlier runs
            self._pipeline = thread.submit(run_sources, finder, self.sources, stages, self.settings, stop.is_set)
            try:
                yield
            finally:
                stop.set()
            self._pipeline.result()

    def has_failed(self) -> bool:
        """The server then stops, since it would otherwise go on giving totals that no longer grow."""
        return bool(self._pipeline and self._pipeline.done() and self._pipeline.exception())

    def process(self, frame: Frame, found: Instances) -> Instances:
        self._first_sizes.setdefault(frame.source, frame.size)
        self._seen_at[frame.source] = time.monotonic()
        self._frames[frame.source] += 1
        self._skipped[frame.source] += frame.skipped_model
        self.latest[frame.source.name] = Detected(frame, found)
        return found

    def tick(self) -> None:
        sources = {source.name: self._state_of(source) for source in self.sources}
        self.report: dict[str, Any] = {"format": COUNTS_FORMAT, **self.totals.counts_to_dict(), "sources": sources}

    def end_source(self, end: SourceEnd) -> None:
        self._ended.add(end.source)
        self.tick()

    def regions(self) -> list[dict[str, Any]]:
        """For the page: each source's lines and zones as they were given, and the size that pixels go by."""
        named = {camera.name for camera in self.settings.sources.cameras}
        listed = []
        for source in self.sources:
            own, size = self.settings.of_camera(source.name), self._first_sizes.get(source)
            regions = [
                {"kind": kind.kind, "name": region.name, "points": region.points}
                for kind in (own.line, own.zone)
                for region in kind.regions
            ]
            listed.append({"name": source.name, "is_named": source.name in named, "size": size, "regions": regions})
        return listed

    def _state_of(self, source: Source) -> dict[str, Any]:
        latest = self.latest.get(source.name)
        clock = latest.frame.clock if latest else None
        is_up = bool(latest) and (clock is None or time.monotonic() - self._seen_at[source] <= BREAK_SECONDS)
        return {
            "state": "ended" if source in self._ended else "up" if is_up else "down",
            "last_frame": None if clock is None else clock_text(clock),
            "frames": self._frames[source],
            "skipped": self._skipped[source],
        }


def _watched_sources(settings: DetectSettings) -> Sequence[Source]:
    """A --hyp file that detect.py shares may name photos, which are left to it."""
    if not (settings.source or settings.sources.cameras):
        return []
    sources = sources_of(settings)
    if any(source.kind == "image" for source in sources):
        log("Still images among the sources are passed over. Send those to /predict.")
    return [replace(source, is_waited_for=True) for source in sources if source.kind != "image"]
