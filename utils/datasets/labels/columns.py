"""From single labels, as readers find them, to the columns of `Instances`."""

import hashlib
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from utils.core.files import Place
from utils.core.instances import Instances
from utils.datasets.labels.geometry import Box
from utils.datasets.labels.image_files import ImageFile
from utils.datasets.labels.records import Record, make_records

WRITTEN_HASH = "written_hash"  # a column of labels that are read with their shapes: it stands for box and shapes


class Label(NamedTuple):
    """One object as a reader found it."""

    place: Place
    class_id: int  # provisional, from ClassNames
    box_xyxy: Box
    crowd: bool = False
    area: float | None = None  # None stands for the area of the box
    # Further columns of Record.labels, by name. A value is a number, a text, or an array of one shape for all labels.
    # Labels that lack a column get zeros in it.
    extra: Mapping[str, Any] | None = None


class SplitColumns:
    """The images and labels of one split, as they are collected.

    They are flat arrays, because a Python object for each of 700,000 boxes would take several times the memory.
    """

    def __init__(self) -> None:
        # One entry for each image.
        self._paths: list[str] = []
        self._image_ids: list[int | str] = []
        self.sizes = array("q")  # width and height in turn
        self._contents = array("Q")
        self._label_counts = array("q")
        # One entry for each label.
        self._boxes = array("d")  # four values each
        self._classes = array("q")
        self._crowd = array("b")
        self._areas = array("d")
        self._files: list[str] = []
        self._lines = array("i")
        self._items: list[str] = []
        # For some labels only, by their row.
        self._repeated_rows: list[int] = []
        self._extra: dict[str, dict[int, ArrayLike]] = defaultdict(dict)

    def add(self, image: ImageFile, image_id: int | str, labels: Sequence[Label], repeats: Sequence[int]) -> None:
        """`repeats` are indices into `labels`. They count in the fingerprint, but are left out of the records."""
        self._paths.append(image.path)
        self._image_ids.append(image_id)
        self.sizes.extend(image.size)
        self._contents.append(image.header.sample)
        self._label_counts.append(len(labels))
        first_row = len(self._classes)
        for index in repeats:
            self._repeated_rows.append(first_row + index)
        for row, ((file, line, item), class_id, box, crowd, area, extra) in enumerate(labels, first_row):
            self._boxes.extend(box)
            self._classes.append(class_id)
            self._crowd.append(crowd)
            self._areas.append((box[2] - box[0]) * (box[3] - box[1]) if area is None else area)
            self._files.append(file)
            self._lines.append(line or 0)
            self._items.append(item)
            if extra:
                for name, value in extra.items():
                    self._extra[name][row] = value

    def table(self) -> Instances:
        """All the labels, repeats included, with provisional class ids."""
        columns: dict[str, NDArray[Any]] = {
            "crowd": np.frombuffer(self._crowd, np.bool_),
            "area": np.frombuffer(self._areas, np.float64),
            "source_file": np.array(self._files, object),  # the labels of one file share one string
            "source_line": np.frombuffer(self._lines, np.int32),
        }
        if any(self._items):  # as bytes, since NumPy's own text type takes four for each character
            columns["source_item"] = np.array([item.encode() for item in self._items], np.bytes_)
        extra = {name: _filled_column(values, len(self._classes)) for name, values in self._extra.items()}
        boxes = np.frombuffer(self._boxes, np.float64).reshape(-1, 4)
        return Instances(boxes, np.frombuffer(self._classes, np.int64), **columns, **extra)

    def records(self, table: Instances) -> list[Record]:
        """`table` is this split's table, with the final class ids."""
        counts = np.array(self._label_counts, np.int64)
        if self._repeated_rows:
            image_of_row = np.repeat(np.arange(len(counts)), counts)
            counts = counts - np.bincount(image_of_row[self._repeated_rows], minlength=len(counts))
            table = table[np.delete(np.arange(len(table)), self._repeated_rows)]
        sizes = np.array(self.sizes, np.int64).reshape(-1, 2)
        contents = np.array(self._contents, np.uint64)
        return make_records(self._paths, sizes, table.split(counts), self._image_ids, contents)

    def rows_by_image(self) -> Iterator[tuple[str, slice]]:
        """Each image's path, and its rows of the table."""
        ends = np.cumsum(self._label_counts).tolist()
        return zip(self._paths, map(slice, [0, *ends], ends), strict=True)


def fingerprint(names: tuple[str, ...], splits: Mapping[str, SplitColumns], tables: Mapping[str, Instances]) -> str:
    """A hash of the class names as written, the images' file names, and all boxes and classes, repeats included.

    Checkpoints store it, so the bytes that are hashed must never change.
    """
    digest = hashlib.sha256(repr(names).encode())
    for split in sorted(splits):
        table = tables[split]
        geometry, classes = table.columns.get(WRITTEN_HASH, table.boxes_xyxy), table.classes
        for path, rows in splits[split].rows_by_image():
            digest.update(ascii((split, path.rpartition(os.sep)[2])).encode())
            digest.update(geometry[rows].tobytes() + classes[rows].tobytes())
    return digest.hexdigest()[:16]


def _filled_column(values_by_row: Mapping[int, ArrayLike], row_count: int) -> NDArray[Any]:
    values = np.array(list(values_by_row.values()))
    column = np.zeros((row_count, *values.shape[1:]), values.dtype)
    column[list(values_by_row)] = values
    return column
