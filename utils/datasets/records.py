"""The one record type that every reader gives, and a data set of them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.boxes import Floats
from utils.datasets.problems import Problem

SPLITS = ("train", "val", "test")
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


@dataclass(frozen=True, eq=False, slots=True)
class Record:
    """One image and its labels."""

    path: Path
    size: tuple[int, int]  # upright width and height
    boxes_xyxy: Floats  # (n, 4) pixels, as labelled: they may overhang the image a little
    classes: NDArray[np.int64]  # (n,)
    crowd: NDArray[np.bool_]  # (n,) regions that are neither trained on nor scored
    areas: Floats  # (n,) what COCO's size ranges go by
    image_id: int | str  # names the image in COCO's results format
    content: int = 0  # a hash that only copies of the file share


class Columns(NamedTuple):
    """The N records of a split end to end, with M boxes in all."""

    sizes: NDArray[np.int64]  # (N, 2)
    contents: NDArray[np.uint64]  # (N,)
    counts: NDArray[np.int64]  # (N,) boxes in each image
    boxes_xyxy: Floats  # (M, 4)
    classes: NDArray[np.int64]  # (M,)
    crowd: NDArray[np.bool_]  # (M,)
    areas: Floats  # (M,)

    @classmethod
    def of(cls, records: Sequence[Record]) -> Columns:
        return cls(
            np.array([record.size for record in records], np.int64),
            np.array([record.content for record in records], np.uint64),
            np.array([len(record.classes) for record in records], np.int64),
            np.concatenate([record.boxes_xyxy for record in records]),
            np.concatenate([record.classes for record in records]),
            np.concatenate([record.crowd for record in records]),
            np.concatenate([record.areas for record in records]),
        )

    @property
    def owners(self) -> NDArray[np.int64]:
        """(M,) the number of each box's image."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def records(self, paths: Iterable[str], image_ids: Iterable[int | str]) -> list[Record]:
        ends = np.cumsum(self.counts).tolist()
        parts = map(slice, [0, *ends], ends)
        rows = zip(paths, self.sizes.tolist(), parts, image_ids, self.contents.tolist(), strict=True)
        boxes, classes, crowd, areas = self.boxes_xyxy, self.classes, self.crowd, self.areas
        return [
            Record(Path(path), (width, height), boxes[part], classes[part], crowd[part], areas[part], image_id, content)
            for path, (width, height), part, image_id, content in rows
        ]


@dataclass
class Dataset:
    source: Path
    format: str
    names: tuple[str, ...]
    splits: dict[str, list[Record]]
    problems: list[Problem]
    digest: str
    category_ids: tuple[int | str, ...] = ()  # COCO's own id of each class; empty for other formats
    # The fingerprint in checkpoints from releases that misread these same files. Empty where they read them alike.
    earlier_digest: str = ""

    @property
    def result_ids(self) -> Sequence[int | str]:
        """Each class's category_id in COCO's results format."""
        return self.category_ids or range(len(self.names))

    @property
    def records(self) -> list[Record]:
        """All of them, train first."""
        return [record for split in SPLITS for record in self.splits.get(split, [])]

    def fingerprint(self) -> str:
        """Changes with the classes, the images' names or the labels, but not when the folder moves."""
        return self.digest


def plain_name(name: str) -> str:
    """A class name without the differences that cannot be seen: no-break spaces, and how accents are stored."""
    return re.sub(r"\s", " ", re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", name))).strip()


def split_named_in(parts: Iterable[str]) -> str | None:
    """The first split that any of these file or folder names mentions: 'instances_val2017' is 'val'."""
    words = (word for part in parts for word in re.findall("[a-z]+", part.lower()))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
