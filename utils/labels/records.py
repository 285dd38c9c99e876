"""The one record type that every reader gives, and a data set of them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from utils.core.instances import Instances
from utils.labels.problems import Problem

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
    labels: Instances  # as labelled: boxes may overhang the image a little
    image_id: int | str  # names the image in COCO's results format
    content: int = 0  # a hash that only copies of the file share

    def with_class_map(self, new_ids: NDArray[np.int64]) -> Record:
        """`new_ids` has the new id of each class."""
        return replace(self, labels=self.labels.with_columns(classes=new_ids[self.labels.classes]))


def all_labels(records: Sequence[Record]) -> Instances:
    """The labels of these records end to end, with a column `image`: the place of each one's record."""
    labels = Instances.concatenate([record.labels for record in records])
    counts = [len(record.labels) for record in records]
    return labels.with_columns(image=np.repeat(np.arange(len(records)), counts))


def image_sizes(records: Sequence[Record]) -> NDArray[np.int64]:
    """(N, 2) widths and heights."""
    return np.array([record.size for record in records], np.int64)


def make_records(
    paths: Iterable[str],
    sizes: NDArray[np.int64],
    labels: Iterable[Instances],
    image_ids: Iterable[int | str],
    contents: NDArray[np.uint64],
) -> list[Record]:
    rows = zip(paths, sizes.tolist(), labels, image_ids, contents.tolist(), strict=True)
    return [
        Record(Path(path), (width, height), own, image_id, content)
        for path, (width, height), own, image_id, content in rows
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
