"""Count what detect.py finds, and report it as the run goes."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from utils.core.files import write_atomic
from utils.core.instances import Instances
from utils.core.logs import log
from utils.errors import LookonceError
from utils.video.counting.totals import Counts, summed
from utils.video.frames import Frame, SourceEnd
from utils.video.outputs.stage import FrameStage
from utils.video.sources import Source

# Seconds between the lines for one video's frames. A camera's log must not fill a disk.
LOG_INTERVAL, LIVE_LOG_INTERVAL = 1, 60
UNFINISHED = "unfinished.json"
SAVE_SECONDS = 1


@dataclass
class Totals:
    images: int = 0  # each frame of a video counts as one
    classes: Counter[str] = field(default_factory=Counter)  # boxes, by class name
    dropped: int = 0  # frames of live sources
    skipped: int = 0  # frames of live sources, in which nothing had moved
    gaps: list[dict[str, object]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unfinished_files: int = 0
    tracks: int = 0
    counts: dict[str, Counts] = field(default_factory=dict)  # by the source's name

    def __add__(self, other: Totals) -> Totals:
        """Of two ranks, which have different sources."""
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if name != "counts"}
        return Totals(**sums, counts=self.counts | other.counts)

    def to_dict(self) -> dict[str, Any]:
        """As --json gives them."""
        return {
            "images": self.images,
            "boxes": self.classes.total(),
            "classes": dict(self.classes),
            "dropped": self.dropped,
            "skipped": self.skipped,
            "gaps": self.gaps,
            "failures": self.failures,
            "tracks": self.tracks,
            **self.counts_to_dict(),
        }

    def counts_to_dict(self) -> dict[str, Any]:
        def plain(counts: Counts) -> dict[str, Any]:
            return {name: region.to_dict() for name, region in counts.items()}

        by_source = {source: plain(counts) for source, counts in self.counts.items()}
        return {"counts": plain(summed(self.counts.values())), "counts_by_source": by_source}

    def log_counts(self) -> None:
        for source, counts in self.counts.items():
            for name, region in counts.items():
                log("\n".join(region.lines(f"{source}: {name}" if len(self.counts) > 1 else name)))


class Tally(FrameStage):
    """In case of a kill or a failure, the totals are kept in `file`. It is removed when the run ends as it should."""

    def __init__(self, totals: Totals, sources: Sequence[Source], names: Sequence[str], file: Path | None) -> None:
        self.totals = totals
        self._file = file
        self._saved_at = -math.inf
        self._titles = {source: f"{number}/{len(sources)} {source.name}" for number, source in enumerate(sources, 1)}
        self._names = names
        self._frame_counts: Counter[Source] = Counter()
        # Of videos only.
        self._began_at: dict[Source, float] = {}
        self._logged_at: dict[Source, float] = {}
        self._highest_ids: Counter[Source] = Counter()  # ids count from 1, and none is left out

    def process(self, frame: Frame, found: Instances) -> Instances:
        source, now = frame.source, time.monotonic()
        counts = Counter(self._names[class_id] for class_id in found.classes.tolist())
        self.totals.images += 1
        self.totals.skipped += frame.skipped_model
        self.totals.classes += counts
        self._frame_counts[source] += 1
        if "track_id" in found:
            self._highest_ids[source] = int(found.track_id.max(initial=self._highest_ids[source]))
            self.totals.tracks = self._highest_ids.total()
        interval = LIVE_LOG_INTERVAL if frame.live else LOG_INTERVAL
        if frame.is_still:
            self._log_frame(frame, counts)
        elif source not in self._logged_at or now - self._logged_at[source] >= interval:
            self._began_at.setdefault(source, frame.model_began)
            self._logged_at[source] = now
            self._log_frame(frame, counts)
        if not frame.is_still and now - self._saved_at >= SAVE_SECONDS:
            self._save()
        return found

    def end_source(self, end: SourceEnd) -> None:
        source = end.source
        self.totals.dropped += end.dropped
        self.totals.gaps += end.gaps
        if end.failure:
            self.totals.failures.append(end.failure)
        if end.stopped_early and source.is_finite:
            self.totals.unfinished_files += 1
        if source in self._began_at:
            count = self._frame_counts[source]
            rate = count / (time.monotonic() - self._began_at[source])
            dropped = f"; {end.dropped:,} more were dropped to keep up" if end.dropped else ""
            tracks = f" {self._highest_ids[source]:,} tracks." if source in self._highest_ids else ""
            log(f"{self._titles[source]}: {count:,} frames, {rate:.1f} a second{dropped}.{tracks}")

    def close(self, failed: bool) -> None:
        if self.totals.unfinished_files:
            log(f"Stopped with {self.totals.unfinished_files:,} files unfinished.")
        if failed and self.totals.images:
            log(f"Until the failure: {self.totals.classes.total():,} boxes in {self.totals.images:,} images or frames.")
            self.totals.log_counts()
            self._save()
        elif self._file:
            self._file.unlink(missing_ok=True)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._file:
            with suppress(LookonceError):  # the outputs that were asked for report a full disk
                write_atomic(self._file, json.dumps(self.totals.to_dict()), sync=False)

    def _log_frame(self, frame: Frame, counts: Counter[str]) -> None:
        source = frame.source
        title = self._titles[source]
        if not frame.is_still:
            title += f" frame {frame.number}"
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"
        details = "nothing has moved" if frame.skipped_model else f"{frame.model_seconds * 1000:.0f} ms"
        if source.path and source.stem not in (Path(source.name).stem, source.path.name):
            details += f", saved as {source.stem}"
        log(f"{title}: {listed} ({details})")
