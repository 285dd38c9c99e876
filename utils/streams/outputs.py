"""All that detect.py writes for a frame."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from utils.core.csv_files import csv_bytes
from utils.core.files import writing
from utils.core.image_formats import WRITTEN_SUFFIXES
from utils.core.images import Pixels, write_image
from utils.core.instances import Instances
from utils.core.rank import process_rank
from utils.settings.schema import DetectSettings
from utils.streams.frames import Frame
from utils.streams.sources import Source
from utils.streams.writers import crop_box, folder_name, free_name, write_labels
from utils.tasks.boxes import BOXES
from utils.tasks.drawing import draw_detections

if TYPE_CHECKING:
    from utils.streams.video import VideoFile

# YOLOv5's three columns come first.
CSV_HEADER = ("Image Name", "Prediction", "Confidence", "Frame", "Seconds", "x1", "y1", "x2", "y2", "Source")


def writes_files(settings: DetectSettings) -> bool:
    extras = settings.save_txt, settings.save_csv, settings.save_jsonl, settings.save_crop, settings.save_dataset
    return any(extras) or not settings.nosave


def of_rank(path: Path) -> Path:
    """Ranks cannot share a file, so all but the first add their number."""
    rank = process_rank().rank
    return path.with_stem(f"{path.stem}_rank{rank}") if rank else path


def drawn_name(source: Source) -> str:
    """A drawn image keeps its source's format where that is one of those written."""
    if source.path and source.path.suffix.lower() in WRITTEN_SUFFIXES:
        return source.stem + source.path.suffix
    return f"{source.stem}.jpg"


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
                with suppress(OSError):  # leave no half of a row
                    self._file.truncate(self._length)
                    self._file.seek(self._length)
                raise
        self._length += len(rows)

    def close(self) -> None:
        with writing(self._path):  # a network drive may report a full disk only here
            self._file.close()


class Outputs(ExitStack):
    def __init__(self, settings: DetectSettings, folder: Path, names: Sequence[str]) -> None:
        super().__init__()
        self._settings, self._folder, self._names = settings, folder, names
        self._videos: dict[Source, VideoFile] = {}
        self._csv = self._open("predictions.csv") if settings.save_csv else None
        self._jsonl = self._open("predictions.jsonl") if settings.save_jsonl else None
        if self._csv:
            self._csv.write(csv_bytes([CSV_HEADER]))

    def write(self, frame: Frame, found: Instances) -> Pixels | None:
        """Returns the drawn picture, if one was needed."""
        settings, source = self._settings, frame.source
        if settings.save_txt:
            file = self._folder / "labels" / f"{frame.stem}.txt"
            write_labels(file, found, frame.size, settings.save_conf, corners=settings.save_format == 1)
        if self._csv or self._jsonl:
            self._write_rows(frame, found)
        for box, class_id in zip(found.boxes_xyxy, found.classes, strict=True) if settings.save_crop else ():
            file = self._folder / "crops" / folder_name(self._names[class_id]) / f"{frame.stem}.jpg"
            write_image(free_name(file), crop_box(frame.pixels, box))
        if settings.nosave and not settings.view_img:
            return None
        names = None if settings.hide_labels else self._names
        drawn = draw_detections(BOXES, frame.pixels, found, names, not settings.hide_conf, settings.line_thickness)
        if not settings.nosave and frame.number is None:
            write_image(self._folder / drawn_name(source), drawn)
        elif not settings.nosave:
            self._video_of(frame).write(drawn, frame.seconds)
        return drawn

    def end(self, source: Source) -> None:
        if video := self._videos.pop(source, None):
            video.close()

    def _video_of(self, frame: Frame) -> VideoFile:
        if frame.source not in self._videos:
            from utils.streams.video import VideoFile

            self._videos[frame.source] = VideoFile(self._folder / f"{frame.source.stem}.mp4", frame)
            self.callback(self.end, frame.source)
        return self._videos[frame.source]

    def _open(self, name: str) -> RowFile:
        return self.enter_context(closing(RowFile(of_rank(self._folder / name))))

    def _write_rows(self, frame: Frame, found: Instances) -> None:
        source, seconds = frame.source.name, None if frame.number is None else round(frame.seconds, 3)
        columns = found.boxes_xyxy.astype(float).round(2).tolist(), found.confidence.tolist(), found.classes.tolist()
        boxes = [
            {"xyxy": box, "conf": round(conf, 4), "cls": cls, "name": self._names[cls]}
            for box, conf, cls in zip(*columns, strict=True)
        ]
        if self._csv:
            place = frame.number, seconds
            rows = (
                [Path(source).name, box["name"], f"{box['conf']:.2f}", *place, *box["xyxy"], source] for box in boxes
            )
            self._csv.write(csv_bytes(rows))
        if self._jsonl:
            facts = {"format": 1, "source": source, "frame": frame.number, "seconds": seconds, "size": frame.size}
            self._jsonl.write(json.dumps(facts | {"boxes": boxes}).encode() + b"\n")
