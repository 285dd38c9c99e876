"""--detections: a file of MOTChallenge's rows stands in for a model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.csv_files import parse_number, plain_title, split_numbers
from utils.core.files import FileError, Place, read_text, typed_path
from utils.core.geometry.boxes import Floats, areas, clip_boxes
from utils.core.instances import Instances
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.errors import InputError
from utils.inference.options import conf_thresholds, find_class
from utils.settings.schema import DetectSettings
from utils.storage.card import ModelCard
from utils.tasks.task import BOXES
from utils.video.frames import Frame
from utils.video.pipeline.finders import WEAK_SHARE
from utils.video.sources import Source

MAX_BYTES = 500_000_000
MAX_VALUE = 1e9
ROW = "frame, id, left, top, width, height, confidence"
NO_CONFIDENCE = -1
CARD = ModelCard(("object",), stride=32, imgsz=640)  # the tracker looks at the frames at this size


class DetectionsFile:
    """A `Finder` for one video."""

    names = CARD.names
    task = BOXES
    framing = Framing(CARD.imgsz)
    labelled_images: frozenset[int] = frozenset()

    def __init__(self, path: str, settings: DetectSettings, sources: Sequence[Source]) -> None:
        if len(sources) > 1 or not (settings.source or settings.sources.cameras):
            raise InputError(f"--detections {path}: belongs to one video. Give that, or its frames, as --source.")
        if settings.weights:
            warn("--weights is not used: --detections stands in for a model.")
        for word in settings.classes:
            find_class(word, self.names, "--classes")
        self.path = typed_path(path)
        self.thresholds = np.broadcast_to(conf_thresholds(settings.conf_thres, CARD), 1)
        self._max_det = settings.max_det
        self._vid_stride = settings.vid_stride
        rows = read_mot_rows(self.path)
        self._rows = rows[np.lexsort((-rows[:, 5], rows[:, 0]))]
        self._numbers = self._rows[:, 0].copy()
        self._last_number = 0
        self._outside = 0
        if not (rows[:, 5] > self.thresholds[0]).any():
            warn(f"{self.path}: holds no box above --conf-thres {self.thresholds[0]:g}, so no track can start.")

    def find_all(self, frames: Sequence[Frame], with_weak: bool) -> list[Instances]:
        return [self.find(frame, with_weak) for frame in frames]

    def find(self, frame: Frame, with_weak: bool) -> Instances:
        self._last_number = number = frame.number or 1
        first, end = self._numbers.searchsorted([number, number + 1])
        rows = self._rows[first:end].astype(np.float32)
        boxes = np.concatenate([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]], axis=1)
        is_inside = areas(clip_boxes(boxes, frame.size)) > 0
        self._outside += int(np.count_nonzero(~is_inside))
        passes = rows[:, 5] > self.thresholds[0] * (WEAK_SHARE if with_weak else 1)
        return Instances(boxes, np.zeros(len(rows), np.int64), confidence=rows[:, 5])[is_inside & passes][
            : self._max_det
        ]

    def runtime(self) -> dict[str, Any]:
        return {"backend": None, "device": None}

    def warn_of_unused_rows(self) -> None:
        """Once the whole video has been read."""
        question = "Is it this video's file?"
        if later := np.count_nonzero(self._numbers >= self._last_number + self._vid_stride):
            warn(f"{self.path}: {later:,} boxes are for frames after the last, {self._last_number}. {question}")
        if self._outside:
            warn(f"{self.path}: {self._outside:,} boxes have no area in the frame, and were left out. {question}")


def read_mot_rows(path: Path) -> Floats:
    """(n, 6): frame from 1, left and top from 0, width, height and confidence. A box with no confidence gets 1."""
    rows: list[list[float]] = []
    for number, line in enumerate(read_text(path, MAX_BYTES).splitlines(), 1):
        words = split_numbers(line)
        is_header = not rows and bool(words) and "frame" in words[0].lower()
        if is_header and {"x2", "xmax", "right", "cx", "xcenter"} & set(map(plain_title, words)):
            raise FileError(Place(str(path), number), f"names other columns than MOTChallenge's. Write: {ROW}.")
        if words and not is_header:
            rows.append(_row(words, Place(str(path), number)))
    table = np.array(rows, float).reshape(-1, 6)
    if (table[:, 5] == NO_CONFIDENCE).all():
        table[:, 5] = 1
    table[:, 1:3] -= 1  # MOTChallenge's top left pixel is (1, 1)
    if (table[:, 0] == 0).any():
        log(f"{path}: its frames count from 0, so that is the video's first.")
        table[:, 0] += 1
    return table


def _row(words: Sequence[str], place: Place) -> list[float]:
    try:
        frame, left, top, width, height, *rest = (parse_number(word, place) for word in (words[0], *words[2:7]))
    except (ValueError, FileError):
        raise FileError(place, f"is not a row of numbers: {ROW}. Give a file in MOTChallenge's format.") from None
    row = [frame, left, top, width, height, rest[0] if rest else NO_CONFIDENCE]
    if not all(abs(value) <= MAX_VALUE for value in row):
        raise FileError(place, f"has a value that is not a number up to {MAX_VALUE:,.0f}. A row is: {ROW}.")
    if frame < 0 or frame != math.floor(frame):
        raise FileError(place, f"is for frame {words[0]}, but frames are whole numbers from 0 or 1. Renumber them.")
    if width < 0 or height < 0:
        raise FileError(place, f"has a negative width or height. A row is: {ROW}.")
    return row
