"""The stages that write tables: predictions.csv, predictions.jsonl, and tracks in MOTChallenge's format."""

import json
import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from utils.core.csv_files import csv_bytes
from utils.core.files import writing
from utils.core.geometry.boxes import xyxy_to_xywh
from utils.core.instances import Instances
from utils.tasks.task import Task
from utils.video.frames import Frame
from utils.video.json_lines import basic_boxes, prediction_line
from utils.video.outputs.stage import FrameStage

# YOLOv5's three columns come first.
CSV_HEADER = ("Image Name", "Prediction", "Confidence", "Frame", "Seconds", "x1", "y1", "x2", "y2", "Source")


class GrowingFile:
    """It grows by whole rows. It is unbuffered, so that another program can follow it."""

    def __init__(self, path: Path, header: Sequence[str] = (), goes_on: bool = False) -> None:
        """If it `goes_on`, the rows that it holds stay, but for a last one that a kill has torn."""
        self._path = path
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            self._length = _length_of_whole_rows(path) if goes_on and path.exists() else 0  # in bytes
            self._file = path.open("r+b" if self._length else "wb", buffering=0)
            if self._length:
                self._file.truncate(self._length)
                self._file.seek(self._length)
        if header and not self._length:
            self.write(csv_bytes([header]))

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


class RowFile(FrameStage):
    """A file with rows for each frame."""

    def __init__(
        self,
        path: Path,
        rows_of: Callable[[Frame, Instances], bytes],
        header: Sequence[str] = (),
        goes_on: bool = False,
    ) -> None:
        self._file = GrowingFile(path, header, goes_on)
        self._rows_of = rows_of

    def process(self, frame: Frame, found: Instances) -> Instances:
        self._file.write(self._rows_of(frame, found))
        return found

    def close(self, failed: bool) -> None:
        self._file.close()


def _length_of_whole_rows(path: Path) -> int:
    if not path.stat().st_size:
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(b"\n") + 1


def csv_rows(names: Sequence[str], frame: Frame, found: Instances, lists_empty: bool = False) -> bytes:
    """A row for each box. With `lists_empty`, a frame that has none gets a row whose cells for a box are blank."""
    source_name = frame.source.name
    file_name, seconds = Path(source_name).name, _seconds(frame)
    if lists_empty and not len(found):
        track_cell = [None] if "track_id" in found else []
        return csv_bytes([[file_name, None, None, frame.number, seconds, *[None] * 4, source_name, *track_cell]])
    rows = [
        [file_name, box["name"], f"{box['conf']:.2f}", frame.number, seconds, *box["xyxy"], source_name]
        for box in basic_boxes(found, names)
    ]
    if "track_id" in found:
        rows = [[*row, track_id] for row, track_id in zip(rows, found.track_id.tolist(), strict=True)]
    return csv_bytes(rows)


def json_line(names: Sequence[str], task: Task, frame: Frame, found: Instances) -> bytes:
    line = prediction_line(found, names, task, frame.source.name, frame.size)
    line |= {"frame": frame.number, "seconds": _seconds(frame)}
    return json.dumps(line).encode() + b"\n"


def mot_rows(frame: Frame, found: Instances) -> bytes:
    """Frame, id, left, top, width, height, confidence, -1, -1, -1.

    As in MOTChallenge, frames and pixels count from 1.
    """
    boxes_xywh = xyxy_to_xywh(found.boxes_xyxy + 1)
    objects = zip(found.track_id.tolist(), boxes_xywh.tolist(), found.confidence, strict=True)
    rows = [
        f"{frame.number or 1},{track_id},{left:.2f},{top:.2f},{width:.2f},{height:.2f},{conf:.4f},-1,-1,-1\n"
        for track_id, (left, top, width, height), conf in sorted(objects)
    ]
    return "".join(rows).encode()


def _seconds(frame: Frame) -> float | None:
    return None if frame.is_still else round(frame.seconds, 3)
