"""The kinds of value that settings take. Each is checked and parsed once, when the settings are resolved."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Annotated

from utils.core.yaml_files import Node

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
ID_PREFIX = "id:"  # before a number that is a class's id, even if another class has that number as its name


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf

    def check(self, number: float, node: Node) -> None:
        if not self.low <= number <= self.high:
            raise node.expected(f"{self.low} or more" if self.high == math.inf else f"{self.low} to {self.high}")


@dataclass(frozen=True)
class ParsedValue:
    """A value with a syntax of its own. It keeps its text, for messages and for opt.yaml."""

    text: str = field(compare=False)

    @classmethod
    def parse(cls, node: Node) -> ParsedValue:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Duration(ParsedValue):
    seconds: float

    @classmethod
    def parse(cls, node: Node) -> Duration:
        """'90s', '5m', '1.5h' or '1h30m'. A bare number is refused: other tools read it as hours."""
        part = r"(\d+\.?\d*|\.\d+) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *"
        text = node.text().strip().lower()
        seconds = sum(float(amount) * SECONDS_PER_UNIT[unit[0]] for amount, unit in re.findall(part, text))
        if not re.fullmatch(f"(?:{part})+", text) or seconds <= 0:
            raise node.expected("a time above zero with its unit, such as 90s, 5m or 2h")
        return cls(node.text(), seconds)


@dataclass(frozen=True)
class TileSize(ParsedValue):
    pixels: int | None  # of the original image; 0 is no tiles, and None is as many as `imgsz`

    @classmethod
    def parse(cls, node: Node) -> TileSize:
        word = node.text().lower()
        if word in ("auto", "true"):
            return cls(node.text(), None)
        if word == "false":
            return cls(node.text(), 0)
        if not re.fullmatch(r"\d+(\.0)?", word):
            raise node.expected("a tile's side in pixels, auto, or 0 for none")
        return cls(node.text(), node.integer())

    @classmethod
    def of(cls, pixels: int) -> TileSize:
        return cls(str(pixels), pixels)


def tile_side(tile: TileSize | None, imgsz: int) -> int:
    """The setting `tile` in pixels of the original image; 0 is off."""
    if tile is None:
        return 0
    return imgsz if tile.pixels is None else tile.pixels


@dataclass(frozen=True)
class Threshold(ParsedValue):
    """A confidence threshold: '0.3' for all classes, 'cat=0.3' for one, or 'auto' for those stored with the weights."""

    class_name: str | None
    confidence: float | None  # None for 'auto'

    @classmethod
    def parse(cls, node: Node) -> Threshold:
        if node.text().lower() == "auto":
            return cls(node.text(), None, None)
        name, equals, number = node.text().rpartition("=")
        value = Node(number, node.place)
        Range(0, 1).check(value.number(), value)
        return cls(node.text(), name if equals else None, value.number())


@dataclass(frozen=True)
class Goal(ParsedValue):
    """What a class's threshold is chosen for: the best 'f1', or such as 'precision=0.9' or 'recall=0.8'."""

    metric: str  # f1, precision or recall
    target: float = 0

    @classmethod
    def parse(cls, node: Node) -> Goal:
        found = re.fullmatch(r"f1|(precision|recall) *= *(0?\.\d+|1\.?0*)", node.text().lower())
        if not found:
            raise node.expected("f1, or a goal such as precision=0.9 or recall=0.8")
        return cls(node.text(), found[1] or "f1", float(found[2] or 0))


BEST_F1 = Goal("f1", "f1")


@dataclass(frozen=True)
class Origin(ParsedValue):
    """A site, as a browser names it in a request's Origin header."""

    @classmethod
    def parse(cls, node: Node) -> Origin:
        site = node.text().strip().lower().removesuffix("/")
        if not re.fullmatch(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", site):
            raise node.expected(
                "a site with no path or wildcard, such as https://shop.example or http://localhost:3000"
            )
        return cls(site.removesuffix(":443" if site.startswith("https") else ":80"))


class BatchSizeRule:
    def check(self, number: int, node: Node) -> None:
        if number < 1 and number != -1:
            raise node.expected("1 or more, or -1 for a size that fits in memory")


Share = Annotated[float, Range(0, 1)]
Amount = Annotated[float, Range(0)]
Count = Annotated[int, Range(1)]
CountOrZero = Annotated[int, Range(0)]
ImageSize = Annotated[int, Range(32, 8192)]
BatchSize = Annotated[int, BatchSizeRule()]
Overlap = Annotated[float, Range(0.05, 0.5)]
