"""The stages that write one table for the whole run: predictions.csv and predictions.jsonl."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.csv_files import csv_bytes
from utils.core.files import writing
from utils.core.instances import Instances
from utils.geometry.shape_columns import SHAPE_COLUMNS
from utils.streams.frames import Frame
from utils.streams.stages.stage import FrameStage
from utils.tasks.boxes import BOXES
from utils.tasks.task import Task

# YOLOv5's three columns come first.
CSV_HEADER = ("Image Name", "Prediction", "Confidence", "Frame", "Seconds", "x1", "y1", "x2", "y2", "Source")
JSONL_FORMAT = 1
BASIC_COLUMNS = ("boxes_xyxy", "confidence", "classes")


class CsvTable(FrameStage):
    """A row for each box."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self._names = names
        self._file = RowFile(path)
        self._file.write(csv_bytes([CSV_HEADER]))

    def process(self, frame: Frame, found: Instances) -> Instances:
        source_name = frame.source.name
        file_name, seconds = Path(source_name).name, _seconds(frame)
        rows = [
            [file_name, box["name"], f"{box['conf']:.2f}", frame.number, seconds, *box["xyxy"], source_name]
            for box in _basic_boxes(found, self._names)
        ]
        self._file.write(csv_bytes(rows))
        return found

    def close(self, failed: bool) -> None:
        self._file.close()


class JsonLines(FrameStage):
    """A line for each frame. Each further column of the detections is a key of every box."""

    def __init__(self, path: Path, names: Sequence[str], task: Task = BOXES) -> None:
        self._names = names
        self._task = task
        self._file = RowFile(path)

    def process(self, frame: Frame, found: Instances) -> Instances:
        boxes = _basic_boxes(found, self._names)
        for key, shapes in self._task.shape_values(found).items():
            for box, shape in zip(boxes, shapes, strict=True):
                box[key] = shape.astype(float).round(4).tolist()
        for key, column in found.columns.items():
            if key not in (*BASIC_COLUMNS, *SHAPE_COLUMNS):
                _add_key(boxes, key, column)
        line = {
            "format": JSONL_FORMAT,
            "source": frame.source.name,
            "frame": frame.number,
            "seconds": _seconds(frame),
            "size": frame.size,
            "boxes": boxes,
        }
        self._file.write(json.dumps(line).encode() + b"\n")
        return found

    def close(self, failed: bool) -> None:
        self._file.close()


class RowFile:
    """A file that grows by whole rows. It is unbuffered, so that another program can follow it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._length = 0  # bytes in whole rows
        with writing(path):
            self._file = path.open("wb", buffering=0)

    def write(self, rows: bytes) -> None:
        with writing(self._path):
            try:
                written = 0
                while written < len(rows):  # a disk that fills up takes a part, and only the next write fails
                    written += self._file.write(rows[written:])
            except OSError:
                with suppress(OSError):  # leave no partial row
                    self._file.truncate(self._length)
                    self._file.seek(self._length)
                raise
        self._length += len(rows)

    def close(self) -> None:
        with writing(self._path):  # a network drive may report a full disk only here
            self._file.close()


def _seconds(frame: Frame) -> float | None:
    return None if frame.is_still else round(frame.seconds, 3)


def _basic_boxes(found: Instances, names: Sequence[str]) -> list[dict[str, Any]]:
    corners = found.boxes_xyxy.astype(float).round(2).tolist()
    return [
        {"xyxy": xyxy, "conf": round(confidence, 4), "cls": class_id, "name": names[class_id]}
        for xyxy, confidence, class_id in zip(corners, found.confidence.tolist(), found.classes.tolist(), strict=True)
    ]


def _add_key(boxes: Sequence[dict[str, Any]], key: str, column: NDArray[Any]) -> None:
    """The values are not rounded, since their scale is unknown. JSON has no NaN or infinity, so those are null."""
    values = column.astype(object)
    if np.issubdtype(column.dtype, np.floating):
        values[~np.isfinite(column)] = None
    for box, value in zip(boxes, values.tolist(), strict=True):
        if key in box:
            raise ValueError(f"the column {key} has the name of a key that every box has")
        box[key] = value
