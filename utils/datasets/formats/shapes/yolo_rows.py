"""One row of a YOLO label file: its numbers, its box, and what else it could mean.

A row does not say what its columns are. Trackers, pose models and `cat` all make rows as long as a polygon's.
`values` are always the numbers after the class.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from utils.core.csv_files import parse_number, split_numbers
from utils.core.files import FileError, Place
from utils.datasets.labels.geometry import Box
from utils.datasets.labels.rules import BOX_COLUMNS, CORNER_COLUMNS

CONF_LAST = "columns: [class, cx, cy, w, h, conf]"
CONF_SECOND = "columns: [class, conf, cx, cy, w, h]"
ANGLE_LAST = "columns: [class, cx, cy, w, h, radians]"
POLYGONS = "columns: polygon"
SLACK = 0.02  # share of the image by which a plausible box may stick out, or a key point lie outside its box


class Reading(NamedTuple):
    """Something other than a polygon that a long row could be."""

    meaning: str
    yaml_line: str  # what says so in the data YAML; empty where the file itself must be corrected
    likely: bool = True  # False where ordinary polygons often look the same
    certain: bool = False  # True where no polygon is written so


def parse_row(line: str, place: Place) -> list[float]:
    try:
        values = list(map(float, line.split()))
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    return [parse_number(word, place) for word in split_numbers(line)]


def parse_box(values: Sequence[float], size: tuple[int, int], place: Place) -> Box:
    """From `cx cy w h`, or from the corners of a polygon."""
    if max(values) > 2:
        raise FileError(place, f"{max(values):g} looks like pixels. Divide by the image's width and height.")
    if len(values) == 4:
        x, y, width, height = values
        left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        left, top, right, bottom = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    return left * size[0], top * size[1], right * size[0], bottom * size[1]


def box_from_columns(cells: dict[str, float], size: tuple[int, int], place: Place) -> tuple[Box, float]:
    """For a row whose columns the YAML names: its box before any turn, and the degrees of that turn."""
    if "cx" in cells:
        box = parse_box([cells[name] for name in BOX_COLUMNS], size, place)
    else:
        left, top, right, bottom = (cells[name] for name in CORNER_COLUMNS)
        box = parse_box([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], size, place)
    return box, cells.get("degrees", math.degrees(cells.get("radians", 0)))


def is_plausible_box(values: Sequence[float]) -> bool:
    """Whether `cx cy w h` has an area and lies in the image."""
    x, y, width, height = values
    return 0 < width / 2 <= min(x, 1 - x) + SLACK and 0 < height / 2 <= min(y, 1 - y) + SLACK


def other_reading(values: Sequence[float], line: str, class_count: int) -> Reading | None:
    """For a row of six or more values. None where it can only be a polygon."""
    if len(values) == 8 and is_parallelogram(values):  # a turned box, as OBB labels have
        return None
    keypoints = _as_keypoints(values)
    if keypoints and keypoints.likely and len(values) > 6:
        return keypoints
    return _as_tracked_box(values) or _as_joined_rows(values, line, class_count) or keypoints


def is_parallelogram(values: Sequence[float]) -> bool:
    x1, y1, x2, y2, x3, y3, x4, y4 = values
    return abs(x1 + x3 - x2 - x4) < 0.003 and abs(y1 + y3 - y2 - y4) < 0.003


def _runs_like_an_outline(values: Sequence[float]) -> bool:
    """A polygon goes round its object. Boxes that are misread as its corners zigzag between centres and sizes."""
    corners = list(zip(values[::2], values[1::2], strict=True))
    triples = [(corners[index - 2], corners[index - 1], corners[index]) for index in range(len(corners))]
    if len(corners) == 4:  # too few to zigzag, but seldom convex by chance
        turns = [(b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0]) for a, b, c in triples]
        return min(turns) > 0 or max(turns) < 0
    to_next = sum(math.dist(first, second) for first, second, _ in triples)
    to_next_but_one = sum(math.dist(first, third) for first, _, third in triples)
    return to_next < to_next_but_one


def _as_tracked_box(values: Sequence[float]) -> Reading | None:
    if len(values) != 6:
        return None
    for start in range(3):
        extras = [*values[:start], *values[start + 4 :]]
        if is_plausible_box(values[start : start + 4]) and any(value.is_integer() for value in extras):
            names = ["conf", "track"] if extras[1].is_integer() else ["track", "conf"]
            columns = ", ".join(["class", *names[:start], *BOX_COLUMNS, *names[start:]])
            return Reading("a box with a confidence and a track id", f"columns: [{columns}]")
    return None


def _as_keypoints(values: Sequence[float]) -> Reading | None:
    if not is_plausible_box(values[:4]):
        return None
    center_x, center_y, width, height = values[:4]

    def is_in_box(x: float, y: float) -> bool:
        return abs(x - center_x) <= width / 2 + SLACK and abs(y - center_y) <= height / 2 + SLACK

    for step in (3, 2):  # with and without a visibility
        count, left_over = divmod(len(values) - 4, step)
        if left_over:
            continue
        reading = Reading("a box with key points", f"kpt_shape: [{count}, {step}]")
        if step == 3 and set(values[6::3]) <= {0, 1, 2}:
            return reading
        points = zip(values[4::step], values[5::step], strict=True)
        if all(is_in_box(x, y) or x == y == 0 for x, y in points):  # a point that is not labelled is 0 0
            # In a polygon, `w h` is the second corner, and so lies among the others.
            return reading._replace(likely=not is_in_box(width, height))
    return None


def _as_joined_rows(values: Sequence[float], line: str, class_count: int) -> Reading | None:
    """Rows with no line end between them. The next row's class is a value of its own, or ends the height's digits."""
    reading = Reading("several boxes with no line end between them", "")
    if len(values) % 5 == 4:
        has_classes = all(value.is_integer() for value in values[4::5])
        if has_classes and all(is_plausible_box(values[start : start + 4]) for start in range(0, len(values), 5)):
            return reading
    if len(values) % 4 or not all(is_plausible_box(values[start : start + 4]) for start in range(0, len(values), 4)):
        return None
    words = split_numbers(line)[1:]
    heights = words[3:-1:4]
    if not all(re.search(r"[.,]\d\d+$", height) and int(height[-1]) < class_count for height in heights):
        return None
    # Where a tool writes four to eight decimals for every value, only a class can have made the heights longer.
    lengths = {len(word) for word in words[0::4] + words[1::4] + words[2::4] + words[-1:]}
    has_fixed_length = len(lengths) == 1 and len("0.1234") <= len(words[0]) <= len("0.12345678")
    are_longer = all(len(height.lstrip("0.,")) > len(words[0]) - len("0.") for height in heights)
    return reading._replace(likely=not _runs_like_an_outline(values), certain=has_fixed_length and are_longer)
