"""Count what detect.py finds, and say so as it goes."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from utils.core.instances import Instances
from utils.core.logs import log
from utils.streams.frames import Frame
from utils.streams.sources import Source

LINE_SECONDS = 1  # between the lines for one video's frames


class Tally:
    def __init__(self, sources: Sequence[Source], names: Sequence[str]) -> None:
        self._titles = {each: f"{number}/{len(sources)} {each.name}" for number, each in enumerate(sources, 1)}
        self._names = names
        self._classes: Counter[str] = Counter()
        self._frames: Counter[Source] = Counter()
        self._clocks: dict[Source, tuple[float, float]] = {}  # of a video: its first frame, and its last line
        self._failures: list[str] = []
        self._gaps: list[dict[str, Any]] = []
        self._dropped, self._interrupted = 0, False

    def add(self, frame: Frame, found: Instances, seconds: float) -> None:
        source, now = frame.source, time.monotonic()
        counts = Counter(self._names[each] for each in found.classes.tolist())
        self._classes += counts
        self._frames[source] += 1
        if frame.number is not None:
            first, last_line = self._clocks.get(source, (now - seconds, now - LINE_SECONDS))
            if now - last_line < LINE_SECONDS:
                return
            self._clocks[source] = first, now
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"
        place = "" if frame.number is None else f" frame {frame.number}"
        renamed = "" if source.stem == Path(source.name).stem or not source.path else f", saved as {source.stem}"
        log(f"{self._titles[source]}{place}: {listed} ({seconds * 1000:.0f} ms{renamed})")

    def end(self, source: Source, failure: str | None, dropped: int) -> None:
        self._failures += [failure] if failure else []
        self._dropped += dropped
        if source in self._clocks:
            rate = self._frames[source] / (time.monotonic() - self._clocks[source][0])
            skipped = f"; {dropped:,} more were dropped to keep up" if dropped else ""
            log(f"{self._titles[source]}: {self._frames[source]:,} frames, {rate:.1f} a second{skipped}.")

    def stop(
        self,
        unfinished: Sequence[Source],
        dropped: Mapping[Source, int],
        gaps: Sequence[dict[str, Any]],
        by_signal: bool,
    ) -> None:
        """A signal is how a live source is meant to end. For files, it leaves work undone."""
        for source in unfinished:
            self.end(source, None, dropped[source])
        files = sum(source.kind in ("image", "video") for source in unfinished)
        if files:
            log(f"Stopped with {files:,} files unfinished.")
        self._gaps, self._interrupted = list(gaps), by_signal and files > 0

    def totals(self) -> dict[str, Any]:
        return {
            "images": self._frames.total(),
            "boxes": self._classes.total(),
            "classes": self._classes,
            "dropped": self._dropped,
            "gaps": self._gaps,
            "failures": self._failures,
            "interrupted": self._interrupted,
        }

    @staticmethod
    def added(shares: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The totals of all ranks."""
        totals = {key: sum((share[key] for share in shares[1:]), value) for key, value in shares[0].items()}
        return totals | {"classes": dict(totals["classes"])}
