"""The values of --line and --zone: named places in the picture, typed as flags or in YAML."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from utils.core.yaml_files import Node
from utils.settings.values import ParsedValue

MAX_REGIONS, MAX_POINTS = 100, 1000
MAX_COORDINATE = 1e6
MAX_SHARE = 2  # a share may reach past the frame's edge, and nobody means its first two pixels

Point = tuple[float, float]


class Region(NamedTuple):
    name: str
    points: tuple[Point, ...]

    def in_pixels(self, size: tuple[int, int]) -> list[Point]:
        """The xs are shares of the frame's width if all of them are small. So are the ys, of its height."""
        x_unit, y_unit = (
            side if max(map(abs, numbers)) <= MAX_SHARE else 1
            for side, numbers in zip(size, zip(*self.points, strict=True), strict=True)
        )
        return [(x * x_unit, y * y_unit) for x, y in self.points]


@dataclass(frozen=True)
class Regions(ParsedValue):
    regions: tuple[Region, ...]

    kind: ClassVar[str]
    form: ClassVar[str]  # for messages
    point_counts: ClassVar[range]

    @classmethod
    def parse(cls, node: Node) -> Regions:
        typed = list(_typed_regions(node))
        if len(typed) > MAX_REGIONS:
            raise node.error(f"has {len(typed):,} {cls.kind}s, and the limit is {MAX_REGIONS}. Keep fewer.")
        regions = [
            Region(name or f"{cls.kind}{number}", cls._points(numbers))
            for number, (name, numbers) in enumerate(typed, 1)
        ]
        return cls(" ".join(numbers.text() for _, numbers in typed), tuple(regions))

    @classmethod
    def _points(cls, node: Node) -> tuple[Point, ...]:
        try:
            numbers = [float(word) for word in _words(node.text())]
        except ValueError:
            raise node.expected(cls.form) from None
        if len(numbers) % 2 or not all(abs(number) <= MAX_COORDINATE for number in numbers):
            raise node.expected(cls.form)
        points = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        if len(points) not in cls.point_counts:
            raise node.expected(cls.form)
        if any(map(_mixes_units, zip(*points, strict=True))):
            raise node.error(f"{node.text()} mixes shares of the frame with pixels. Give all points in one of them.")
        if len(points) == 2 and points[0] == points[1]:
            raise node.error(f"both ends of {node.text()} are the same point. Give two different ones.")
        edges = zip(points, (*points[1:], points[0]), strict=True)
        doubled_area = sum(x1 * y2 - x2 * y1 for (x1, y1), (x2, y2) in edges)
        if len(points) > 2 and math.isclose(doubled_area, 0, abs_tol=1e-12):
            raise node.error(f"{node.text()} encloses no area. List the corners in order, around the zone.")
        if len(points) > 3 and (crossing := _crossing_of_sides(points)):
            place = f"{crossing[0]:.4g},{crossing[1]:.4g}"
            raise node.error(f"two sides of the zone cross at {place}. List the corners in order, around the zone.")
        return points


class Lines(Regions):
    kind = "line"
    form = "two points, as x1,y1,x2,y2 or door=x1,y1,x2,y2"
    point_counts = range(2, 3)


class Zones(Regions):
    kind = "zone"
    form = f"3 to {MAX_POINTS:,} corners, as x1,y1,x2,y2,x3,y3 or yard=x1,y1,x2,y2,x3,y3"
    point_counts = range(3, MAX_POINTS + 1)


def _mixes_units(numbers: tuple[float, ...]) -> bool:
    """Whether a share stands among whole pixels. Among the fractions that a drawing tool writes, it is a pixel."""
    pixels = [number for number in numbers if abs(number) > MAX_SHARE]
    return bool(pixels) and all(map(float.is_integer, pixels)) and any(0 < number < 1 for number in numbers)


def _crossing_of_sides(points: tuple[Point, ...]) -> Point | None:
    import numpy as np  # here, so that --help answers at once

    from utils.core.geometry.outlines import crossing_point

    scale = 1000 / np.ptp(points, axis=0)  # it needs pixels, and these may be shares
    crossing = crossing_point(points * scale)
    return None if crossing is None else tuple(crossing / scale)


def _typed_regions(node: Node) -> Iterator[tuple[str, Node]]:
    """Each one's name, which may be empty, and its numbers as one text."""
    if node.is_null or node.value == []:
        return
    if isinstance(node.value, dict):
        for name, numbers in node.value.items():
            yield name, Node(_joined(numbers), numbers.place)
    elif isinstance(node.value, list) and not all(map(_is_part, node.value)):
        for item in node.value:
            yield from _typed_regions(item)
    else:
        name, _, text = _joined(node).rpartition("=")
        yield name.strip(), Node(text, node.place)


def _is_part(node: Node) -> bool:
    """Whether it is a number or a point, and so less than a region."""
    if any(isinstance(item.value, dict) for item in node.one_or_many()):
        return False
    return len(_words(_joined(node).rpartition("=")[2])) <= 2


def _joined(node: Node) -> str:
    return ",".join(map(_joined, node.value)) if isinstance(node.value, list) else node.text()


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)
