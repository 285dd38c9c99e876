"""What has been counted at each line and zone, by class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from utils.video.counting.counters import Event


@dataclass
class RegionTotals:
    is_line: bool
    events: Counter[tuple[str, str]] = field(default_factory=Counter)  # by class name and kind
    # Of a zone.
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by class name
    occupancy: int = 0
    max_occupancy: int = 0

    @property
    def class_names(self) -> list[str]:
        return sorted({class_name for class_name, _ in self.events})

    def count(self, event: Event, class_name: str) -> None:
        self.count_kind(event.kind, class_name, event.seconds_inside)

    def count_kind(self, kind: str, class_name: str, seconds_inside: float | None) -> None:
        self.events[class_name, kind] += 1
        self.seconds[class_name] += seconds_inside or 0

    def set_occupancy(self, count: int) -> None:
        self.occupancy = count
        self.max_occupancy = max(self.max_occupancy, count)

    def add(self, other: RegionTotals) -> None:
        """The totals of another source."""
        self.events += other.events
        for class_name, seconds in other.seconds.items():
            self.seconds[class_name] += seconds
        self.occupancy += other.occupancy
        self.max_occupancy += other.max_occupancy

    def to_dict(self) -> dict[str, Any]:
        """As --json gives them."""
        figures = {"kind": "line" if self.is_line else "zone", **self._figures(self.class_names)}
        if not self.is_line:
            figures |= {"occupancy": self.occupancy, "max_occupancy": self.max_occupancy}
        return figures | {"classes": {name: self._figures([name]) for name in self.class_names}}

    def lines(self, name: str) -> list[str]:
        """For people: the totals, then each class's."""
        now = "" if self.is_line else f", {self.occupancy} inside"
        by_class = [f"  {class_name}: {self._text([class_name])}" for class_name in self.class_names]
        return [f"{name}: {self._text(self.class_names)}{now}", *by_class]

    def _text(self, class_names: Sequence[str]) -> str:
        return ("{in} in, {out} out" if self.is_line else "{entries} entered").format_map(self._figures(class_names))

    def _figures(self, class_names: Sequence[str]) -> dict[str, Any]:
        inward, outward, entries = (
            sum(self.events[name, kind] for name in class_names) for kind in ("in", "out", "enter")
        )
        if self.is_line:
            return {"in": inward, "out": outward, "total": inward + outward}
        return {"entries": entries, "seconds": round(sum(self.seconds[name] for name in class_names), 3)}


Counts = dict[str, RegionTotals]  # by the region's name


def summed(parts: Iterable[Counts]) -> Counts:
    whole: Counts = {}
    for counts in parts:
        for name, totals in counts.items():
            whole.setdefault(name, RegionTotals(totals.is_line)).add(totals)
    return whole
