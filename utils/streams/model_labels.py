"""Detections as a data set for a labelling tool to correct, with the least certain images first."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.boxes import Floats, areas
from utils.core.csv_files import csv_bytes
from utils.core.files import write_atomic
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.core.logs import log
from utils.errors import InputError
from utils.formats.convert import convert
from utils.labels.records import Dataset, Record
from utils.streams.frames import Frame

LOOKS_DOWN_TO = 0.4  # of a threshold: boxes this far below it still make an image doubtful
DOUBTFUL_BOXES = 5


class ModelLabels:
    def __init__(
        self, folder: Path, form: str, names: Sequence[str], thresholds: float | Floats, weights: Path
    ) -> None:
        if folder.exists():
            raise InputError(f"{folder}: exists, and may hold corrections. Choose another --name.")
        self._folder, self._form, self._names, self._weights = folder, form, tuple(names), weights
        self._thresholds = np.broadcast_to(thresholds, len(names))
        self._entries: list[tuple[float, Record, str, int | None]] = []

    def sure(self, candidates: Instances) -> Instances:
        return candidates[candidates.confidence > self._thresholds[candidates.classes]]

    def add(self, frame: Frame, candidates: Instances) -> None:
        """`candidates` reach below the thresholds. A box's doubt is 1 at its threshold, and 0 at 0 and at 1."""
        limits, found = self._thresholds[candidates.classes], self.sure(candidates)
        doubts = np.minimum(
            candidates.confidence / np.maximum(limits, 1e-6), (1 - candidates.confidence) / np.maximum(1 - limits, 1e-6)
        )
        path = frame.source.path if frame.number is None else None
        if path is None:
            path = self._folder / ".frames" / f"{frame.stem}.jpg"
            write_image(path, frame.pixels)
        boxes = found.boxes_xyxy.astype(np.float64)
        labels = found.with_columns(boxes_xyxy=boxes, crowd=np.zeros(len(found), np.bool_), area=areas(boxes))
        record = Record(path, frame.size, labels, 0)
        doubt = float(np.sort(doubts)[-DOUBTFUL_BOXES:].sum() / DOUBTFUL_BOXES)
        self._entries.append((doubt, record, frame.source.name, frame.number))

    def write(self) -> None:
        if not self._entries:
            return
        entries = sorted(self._entries, key=lambda entry: -entry[0])
        records = [replace(entry[1], image_id=rank) for rank, entry in enumerate(entries, 1)]
        note = f"Model-labelled by Lookonce, with {self._weights.name}. No person has checked these labels."
        dataset = Dataset(self._folder, self._form, self._names, {"train": records}, [], "")
        convert(dataset, self._form, self._folder, note, numbered=True)
        rows = [(rank, round(doubt, 3), source, number) for rank, (doubt, _, source, number) in enumerate(entries, 1)]
        write_atomic(self._folder / "order.csv", csv_bytes([("rank", "doubt", "source", "frame"), *rows]))
        write_atomic(
            self._folder / "README.txt", f"{note}\nFile names begin with a rank: the least certain is first.\n"
        )
        shutil.rmtree(self._folder / ".frames", ignore_errors=True)
        log(f"{len(records):,} model-labelled images are in {self._folder}, the least certain first.")
