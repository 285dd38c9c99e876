"""The one record type that every reader gives, and the checks that all formats share."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.boxes import Floats
from utils.errors import InputError
from utils.images import image_size

MAX_BOXES = 20_000  # per image
OVERHANG = 0.25  # share of a side by which a box may stick out of its image
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True, eq=False)
class Record:
    """One image and its labels."""

    path: Path
    size: tuple[int, int]  # upright width and height
    boxes_xyxy: Floats  # (n, 4) pixels, as labelled: they may overhang the image a little
    classes: NDArray[np.int64]  # (n,)
    crowd: NDArray[np.bool_]  # (n,) regions that are neither trained on nor scored
    areas: Floats  # (n,) what COCO's size ranges go by
    image_id: int | str  # names the image in COCO's results format


class Label(NamedTuple):
    """One box as a reader found it."""

    place: str  # for messages: "file:line"
    class_id: int
    box_xyxy: Sequence[float]
    crowd: bool = False
    area: float | None = None


class Problem(NamedTuple):
    """A small fault that was worked around in memory. Faults that need a decision raise InputError instead."""

    kind: str
    place: str


@dataclass
class Dataset:
    source: Path
    format: str
    names: tuple[str, ...]
    splits: dict[str, list[Record]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    category_ids: tuple[int | str, ...] = ()  # COCO's own id of each class; empty for other formats

    def add(
        self, split: str, image: Path, size: tuple[int, int], labels: Sequence[Label], image_id: int | str | None = None
    ) -> None:
        if len(labels) > MAX_BOXES:
            raise InputError(f"{image}: has {len(labels):,} boxes, over the limit of {MAX_BOXES:,}. Cut it into parts.")
        kept = [label for label in labels if self._is_usable(label, image, size)]
        boxes = np.array([label.box_xyxy for label in kept], np.float64).reshape(-1, 4)
        box_areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
        if image_id is None:
            image_id = int(image.stem) if image.stem.isdecimal() else image.stem
        record = Record(
            path=image,
            size=size,
            boxes_xyxy=boxes,
            classes=np.array([label.class_id for label in kept], np.int64),
            crowd=np.array([label.crowd for label in kept], np.bool_),
            areas=np.array(
                [area if each.area is None else each.area for each, area in zip(kept, box_areas, strict=True)]
            ),
            image_id=image_id,
        )
        self.splits.setdefault(split, []).append(record)

    @property
    def result_ids(self) -> Sequence[int | str]:
        """Each class's category_id in COCO's results format."""
        return self.category_ids or range(len(self.names))

    def fingerprint(self) -> str:
        """Changes with the classes, the images' names or the labels, but not when the folder moves."""
        digest = hashlib.sha256(repr(self.names).encode())
        for split, records in sorted(self.splits.items()):
            for record in records:
                digest.update(ascii((split, record.path.name)).encode())
                digest.update(record.boxes_xyxy.tobytes() + record.classes.tobytes())
        return digest.hexdigest()[:16]

    def _is_usable(self, label: Label, image: Path, size: tuple[int, int]) -> bool:
        left, top, right, bottom = label.box_xyxy
        width, height = size
        if right < left or bottom < top:
            raise InputError(f"{label.place}: the box has a negative width or height. Correct its coordinates.")
        if max(-left / width, -top / height, right / width - 1, bottom / height - 1) > OVERHANG:
            raise InputError(
                f"{label.place}: the box ({left:g}, {top:g}) to ({right:g}, {bottom:g}) lies far outside "
                f"{image.name}, which is {width}x{height}. Correct it, or check that this is its image."
            )
        if min(right, width) <= max(left, 0) or min(bottom, height) <= max(top, 0):
            self.problems.append(Problem("box with no area inside its image, left out", label.place))
            return False
        return True


def parse_number(value: object, place: str) -> float:
    try:
        number = float(str(value).replace(",", "."))  # a decimal comma
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: expected a number, but found {str(value)[:40]!r}. Correct it.")
    return number


def checked_size(image: Path, declared: Sequence[float], place: str) -> tuple[int, int]:
    """The image's real size. Pixel labels made for another size would be wrong, and either side may be at fault."""
    size = image_size(image)
    if all(declared) and max(abs(real - given) for real, given in zip(size, declared, strict=True)) > 1:
        raise InputError(
            f"{place}: says that {image.name} is {declared[0]:g}x{declared[1]:g}, but upright it is "
            f"{size[0]}x{size[1]}. If it was resized or turned after labelling, export the labels again; "
            "if not, correct the size."
        )
    return size


def split_named_in(parts: Iterable[str]) -> str | None:
    """The first split that any of these file or folder names mentions: 'instances_val2017' is 'val'."""
    words = (word for part in parts for word in re.findall("[a-z]+", part.lower()))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
