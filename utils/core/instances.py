"""An image's objects. Labels and predictions are both of this one type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from utils.core.geometry.affine import scale_and_shift
from utils.core.geometry.boxes import Floats, transform_boxes
from utils.core.geometry.shape_columns import SHAPE_COLUMNS, boxes_around_shapes, cut_shapes, moved_shapes

Selection = slice | Sequence[int] | NDArray[Any]


class Instances:
    """A table with one row for each object, and its columns as attributes. It is never changed, only copied.

    Every table has `boxes_xyxy` and `classes`. Any other column is optional, and stays with its row through
    selecting, joining and moving, so code that does not know a column still keeps it.
    """

    boxes_xyxy: Floats  # (n, 4) pixels
    classes: NDArray[np.int64]  # (n,)
    # Of predictions.
    confidence: Floats  # (n,)
    # Of tracked objects.
    track_id: NDArray[np.int64]  # (n,) from 1, in each source
    estimated: NDArray[np.bool_]  # (n,) it was not detected in this frame, and stands where its track leads
    # Shapes, of labels and predictions alike. utils/core/geometry/ has a file for each kind.
    mask: NDArray[np.object_]  # (n,) Masks; a label that has none has 0 or None
    mask_matrix: Floats  # (n, 2, 3) from each mask's own coordinates to pixels
    corners: Floats  # (n, 4, 2) of oriented boxes
    keypoints: Floats  # (n, K, 3)
    # Of labels.
    crowd: NDArray[np.bool_]  # (n,) regions that are neither trained on nor scored
    area: Floats  # (n,) what COCO's size ranges go by
    # Of labels that were read from files. `label_place` in utils/datasets/labels/records.py puts them together.
    source_file: NDArray[np.object_]  # (n,) paths, as str
    source_line: NDArray[np.int32]  # (n,) from 1; 0 where there is none
    source_item: NDArray[np.bytes_]  # (n,) in JSON, such as b"annotations[7]"

    __slots__ = ("_columns", "_rows")

    def __init__(self, boxes_xyxy: Floats, classes: NDArray[np.int64], **columns: NDArray[Any]) -> None:
        self._columns = {"boxes_xyxy": boxes_xyxy, "classes": classes, **columns}
        # A data set keeps one table for all of its images, and each image a range of its rows.
        self._rows: slice | None = None
        for name, column in self._columns.items():
            if len(column) != len(classes):
                raise ValueError(f"the column {name} has {len(column)} rows, for {len(classes)} objects")

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(f"these instances have no column {name}")
        return self._columns[name] if self._rows is None else self._columns[name][self._rows]

    def __contains__(self, column_name: str) -> bool:
        return column_name in self._columns

    def __len__(self) -> int:
        return len(self._columns["classes"]) if self._rows is None else self._rows.stop - self._rows.start

    def __getitem__(self, selection: Selection) -> Instances:
        """The rows that a mask, a slice or some indices select."""
        return _table({name: column[selection] for name, column in self.columns.items()})

    def __reduce__(self) -> tuple[object, ...]:
        return _table, (dict(self.columns),)  # only its own rows are sent to another rank

    def __repr__(self) -> str:
        return f"Instances({len(self)} objects: {', '.join(self._columns)})"

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        if self._rows is None:
            return self._columns
        return {name: column[self._rows] for name, column in self._columns.items()}

    @property
    def has_shapes(self) -> bool:
        """Whether it has more than boxes."""
        return not SHAPE_COLUMNS.isdisjoint(self._columns)

    def with_columns(self, **columns: NDArray[Any]) -> Instances:
        """A copy in which these columns are added or replaced."""
        return Instances(**{**self.columns, **columns})

    def split(self, counts: ArrayLike) -> list[Instances]:
        """Consecutive parts with these numbers of rows. They share this table's memory."""
        columns, ends = dict(self.columns), np.cumsum(counts, dtype=np.int64).tolist()
        return [_table(columns, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False)]

    @staticmethod
    def concatenate(parts: Sequence[Instances]) -> Instances:
        """One or more tables, end to end. Where some lack a column, their rows get zeros in it."""
        parts = _with_neighbours_joined(parts)
        if len(parts) == 1:  # such as a whole split: nothing is copied
            return parts[0]
        shared = parts[0]._columns
        if all(part._columns is shared and part._rows for part in parts):
            starts = np.array([part._rows.start for part in parts if part._rows])
            return _table(shared)[_rows_of_ranges(starts, np.array([len(part) for part in parts]))]

        tables = [part.columns for part in parts]
        examples = {name: column for table in tables for name, column in table.items()}
        columns = {}
        for name, example in examples.items():
            pieces = [
                table[name] if name in table else np.zeros((len(part), *example.shape[1:]), example.dtype)
                for table, part in zip(tables, parts, strict=True)
            ]
            columns[name] = np.concatenate(pieces)
        return _table(columns)

    # A column that holds coordinates is moved in these four methods, and only here.

    def transformed(self, matrix: Floats) -> Instances:
        """After an affine map: one (2, 3) for all objects, or (n, 2, 3). A turned box becomes its upright hull."""
        moved = self.with_columns(boxes_xyxy=transform_boxes(self.boxes_xyxy, matrix))
        if not self.has_shapes:
            return moved
        moved = moved.with_shapes_moved(matrix)
        return moved.with_columns(boxes_xyxy=boxes_around_shapes(moved.columns, matrix))

    def scaled(self, factors_xy: ArrayLike) -> Instances:
        """`factors_xy` is (2,) for all objects, or (n, 2)."""
        moved = self.with_columns(boxes_xyxy=self.boxes_xyxy * np.tile(factors_xy, 2))
        return moved.with_shapes_moved(scale_and_shift(factors_xy=factors_xy)) if self.has_shapes else moved

    def shifted(self, offsets_xy: ArrayLike) -> Instances:
        """`offsets_xy` is (2,) for all objects, or (n, 2)."""
        moved = self.with_columns(boxes_xyxy=self.boxes_xyxy + np.tile(offsets_xy, 2))
        return moved.with_shapes_moved(scale_and_shift(offsets_xy=offsets_xy)) if self.has_shapes else moved

    def clipped(self, windows_xyxy: ArrayLike) -> Instances:
        """Cut to a window: (4,) for all objects, or (n, 4). An object that lies outside is left with no area."""
        windows = np.asarray(windows_xyxy)
        boxes = self.boxes_xyxy.clip(windows[..., [0, 1, 0, 1]], windows[..., [2, 3, 2, 3]])
        if not self.has_shapes:
            return self.with_columns(boxes_xyxy=boxes)
        return self.with_columns(**cut_shapes(self.columns, boxes, windows))

    def with_shapes_moved(self, matrix: Floats) -> Instances:
        """For a table whose boxes have been moved by this map already."""
        return self.with_columns(**moved_shapes(self.columns, matrix))


def _table(columns: dict[str, NDArray[Any]], rows: slice | None = None) -> Instances:
    """Without the constructor's check, for columns that are known to fit."""
    instances = object.__new__(Instances)
    instances._columns, instances._rows = columns, rows
    return instances


def _with_neighbours_joined(parts: Sequence[Instances]) -> list[Instances]:
    """Parts that follow one another in the same table become one part."""
    firsts: list[Instances] = []  # the first part of each run of neighbours
    ends: list[int] = []  # the row at which each run ends
    columns, end = None, 0
    for part in parts:
        rows = part._rows
        if rows and part._columns is columns and rows.start == end:
            end = ends[-1] = rows.stop
        else:
            columns, end = (part._columns, rows.stop) if rows else (None, 0)
            firsts.append(part)
            ends.append(end)
    return [
        _table(first._columns, slice(first._rows.start, end)) if first._rows else first
        for first, end in zip(firsts, ends, strict=True)
    ]


def _rows_of_ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    first_places = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) + np.repeat(starts - first_places, lengths)
