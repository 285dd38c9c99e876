"""The one record type that every reader gives, and a data set of them."""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from utils.core.files import Place
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.instances import Instances
from utils.datasets.labels.problems import Problem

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
    # The ids of the classes that its set labels, if those are not all. Any other may be in the image, with no label.
    labelled_classes: frozenset[int] | None = None
    judged: tuple[tuple[float, ...], ...] = ()  # the boxes that a person has decided on, in --fixes
    unfixed: Record | None = None  # as its files have it, if --fixes has changed its labels
    fix_count: int = 0  # how many labels --fixes has changed, added or deleted

    def scored(self, found: Instances) -> Instances:
        """Without the detections that its labels cannot call right or wrong."""
        return found if self.labelled_classes is None else found[np.isin(found.classes, list(self.labelled_classes))]


def with_class_map(
    records: Sequence[Record], new_ids: NDArray[np.int64], like: Instances | None = None
) -> list[Record]:
    """`new_ids` has the new id of each class, or -1 to drop it. The new records share one table, which saves memory.

    They also get any columns of shapes that `like`, an empty table, has.
    """
    if not records:
        return []
    table = Instances.concatenate([record.labels for record in records])
    if like is not None and like.has_shapes:
        table = Instances.concatenate([table, like])
    table = table.with_columns(classes=new_ids[table.classes])
    counts = np.array([len(record.labels) for record in records])
    if (new_ids < 0).any():
        is_kept = table.classes >= 0
        counts = np.bincount(np.repeat(np.arange(len(records)), counts)[is_kept], minlength=len(records))
        table = table[is_kept]
    labelled = {
        old: None if old is None else frozenset(new_ids[list(old)].tolist()) - {-1}
        for old in {record.labelled_classes for record in records}
    }
    return [
        replace(
            record,
            labels=labels,
            labelled_classes=labelled[record.labelled_classes],
            unfixed=record.unfixed and with_class_map([record.unfixed], new_ids, like)[0],
        )
        for record, labels in zip(records, table.split(counts), strict=True)
    ]


def labelled_only_for(records: Sequence[Record], class_count: int) -> list[Record]:
    """Call it before `with_class_map` gives them further classes, which are then not taken for background."""
    own = frozenset(range(class_count))
    return [replace(record, labelled_classes=own) if record.labelled_classes is None else record for record in records]


def label_place(labels: Instances, row: int) -> Place | None:
    """Where a label is written. None for one that was not read from a file."""
    if "source_file" not in labels or not labels.source_file[row]:
        return None
    item = labels.source_item[row].decode() if "source_item" in labels else ""
    return Place(labels.source_file[row], int(labels.source_line[row]) or None, item)


def all_labels(records: Sequence[Record]) -> Instances:
    """The labels of these records end to end, with a column `image`: the index of each one's record."""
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
        Record(Path(path), (width, height), image_labels, image_id, content)
        for path, (width, height), image_labels, image_id, content in rows
    ]


@dataclass
class Dataset:
    source: Path
    format: str
    names: tuple[str, ...]
    splits: dict[str, list[Record]]
    problems: list[Problem]
    digest: str  # the fingerprint. It changes with the classes, the images' names or the labels, but not the folder.
    category_ids: tuple[int | str, ...] = ()  # COCO's own id of each class; empty for other formats
    shape_kinds: tuple[str, ...] = ()  # what its files hold beside boxes, kept or not, as values of --predict
    keypoints: KeypointLayout | None = None  # where keypoints are kept
    renamed: dict[str, str] = field(default_factory=dict)  # the present name of each that was changed; "" if dropped

    @property
    def result_ids(self) -> Sequence[int | str]:
        """Each class's category_id in COCO's results format."""
        return self.category_ids or range(len(self.names))

    @property
    def point_names(self) -> list[str]:
        """Points that have no names are numbered."""
        layout = self.keypoints
        return list(layout.names or (f"point{number}" for number in range(1, layout.count + 1))) if layout else []

    @property
    def records(self) -> list[Record]:
        """All of them, train first."""
        return [record for split in SPLITS for record in self.splits.get(split, [])]

    def with_records(self, changed: Mapping[Record, Record]) -> Dataset:
        splits = {split: [changed.get(record, record) for record in own] for split, own in self.splits.items()}
        return replace(self, splits=splits)

    def edited(self, changes: Sequence[str]) -> Dataset:
        """With the fingerprint that it has after these changes."""
        digest = hashlib.sha256(json.dumps([self.digest, *changes]).encode())
        return replace(self, digest=digest.hexdigest()[:16])


def plain_name(name: str) -> str:
    """A class name without the differences that cannot be seen: no-break spaces, and how accents are stored."""
    name = unicodedata.normalize("NFC", name)
    name = re.sub("[\u200b\ufeff]", "", name)  # characters of zero width
    return re.sub(r"\s", " ", name).strip()


def split_named_in(parts: Iterable[str]) -> str | None:
    """The first split that any of these file or folder names mentions: 'instances_val2017' is 'val'."""
    words = (word for part in parts for word in re.findall("[a-z]+", part.lower()))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
