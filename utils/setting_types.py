"""The kinds of value that settings take, each with its check."""

import math
import re
from dataclasses import dataclass
from typing import Annotated

from utils.yaml_files import Node


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf

    def check(self, number: float, node: Node) -> None:
        if not self.low <= number <= self.high:
            raise node.expected(f"{self.low} or more" if self.high == math.inf else f"{self.low} to {self.high}")


def parse_duration(node: Node) -> float:
    """Seconds in '90s', '5m', '1.5h' or '1h30m'. A bare number is refused: other tools read it as hours."""
    part = r"(\d+\.?\d*|\.\d+) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *"
    text = node.text().strip().lower()
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    seconds = sum(float(amount) * units[unit[0]] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or seconds <= 0:
        raise node.expected("a time above zero with its unit, such as 90s, 5m or 2h")
    return seconds


def seconds_in(duration: str | None) -> float | None:
    return parse_duration(Node.of(duration, "time")) if duration else None


def parse_handle(node: Node) -> int:
    try:
        return int(node.text(), 0)
    except ValueError:
        raise node.expected("an address as a whole number, such as 0x55d0c3a0") from None


def tile_side(text: str | None, imgsz: int) -> int:
    """The setting `tile` in pixels of the original image; 0 is off."""
    word = (text or "0").lower()
    return imgsz if word in ("auto", "true") else 0 if word == "false" else Node(word, "--tile").integer()


def check_tile(node: Node) -> None:
    if not re.fullmatch(r"(?i)auto|true|false|\d+(\.0)?", node.text()):
        raise node.expected("a tile's side in pixels, auto, or 0 for none")


def parse_threshold(node: Node) -> tuple[str | None, float | None]:
    """'cat=0.3' -> ('cat', 0.3). A bare number has no class, and 'auto' has neither."""
    if node.text().lower() == "auto":
        return None, None
    name, equals, number = node.text().rpartition("=")
    value = Node(number, node.place)
    Range(0, 1).check(value.number(), value)
    return name if equals else None, value.number()


def parse_goal(node: Node) -> tuple[str, float]:
    """'f1', 'precision=0.9' or 'recall=0.8'."""
    found = re.fullmatch(r"f1|(precision|recall) *= *(0?\.\d+|1\.?0*)", node.text().lower())
    if not found:
        raise node.expected("f1, or a goal such as precision=0.9 or recall=0.8")
    return found[1] or "f1", float(found[2] or 0)


def check_batch_size(node: Node) -> None:
    if node.integer() < 1 and node.integer() != -1:
        raise node.expected("1 or more, or -1 for a size that fits in memory")


Share = Annotated[float, Range(0, 1)]
Amount = Annotated[float, Range(0)]
Count = Annotated[int, Range(1)]
CountOrZero = Annotated[int, Range(0)]
ImageSize = Annotated[int, Range(32, 8192)]
Duration = Annotated[str, parse_duration]
Handle = Annotated[str, parse_handle]
Tile = Annotated[str, check_tile]
Overlap = Annotated[float, Range(0.05, 0.5)]
Threshold = Annotated[str, parse_threshold]
Goal = Annotated[str, parse_goal]
