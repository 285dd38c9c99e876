"""One row of DOTA's format: `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, in pixels."""

import re
from collections.abc import Sequence

from utils.core.csv_files import parse_number
from utils.core.files import FileError, Place
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.geometry import hull

HEADERS = ("imagesource:", "gsd:", "acquisition dates:")
ROW = re.compile(rb"(^|[\r\n])\W*(-?[\d.]+[ \t]+){8}(?![eE][-+\d])[^\s\d.#-]")


def has_dota_row(text: bytes) -> bool:
    return bool(ROW.search(text.replace(b"\0", b"")))


def read_dota_row(builder: Builder, words: Sequence[str], place: Place) -> Label:
    if len(words) < 9:
        raise FileError(place, f"has {len(words)} values. Write 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'.")
    values = [parse_number(word, place) for word in words[:8]]
    corners = list(zip(values[::2], values[1::2], strict=True))
    has_difficulty = len(words) > 9 and words[-1].isdecimal()
    name = " ".join(words[8:-1] if has_difficulty else words[8:])
    return Label(place, builder.classes.id_of(name, place), hull(corners), extra=builder.shapes.four_corners(corners))
