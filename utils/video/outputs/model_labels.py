"""Detections as a data set for a labelling tool to correct, with the least certain images first."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from utils.core.csv_files import csv_bytes
from utils.core.files import write_atomic, writing
from utils.core.geometry.boxes import Floats, areas
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.core.logs import log
from utils.datasets.formats.convert import convert
from utils.datasets.labels.records import Dataset, Record
from utils.errors import InputError
from utils.video.frames import Frame
from utils.video.outputs.stage import FrameStage
from utils.video.pipeline.finders import Finder

DOUBTFUL_BOXES = 5  # an image's doubt is the mean of this many of its most doubtful boxes


class LabelledImage(NamedTuple):
    doubt: float
    record: Record
    source_name: str
    frame_number: int | None


class ModelLabels(FrameStage):
    """It takes weak boxes too, since they make an image doubtful. It passes on only those that a tracker has kept."""

    def __init__(self, folder: Path, label_format: str, finder: Finder) -> None:
        if folder.exists():
            raise InputError(f"{folder}: exists, and may hold corrections. Choose another --name.")
        self._folder = folder
        self._frames_folder = folder / ".frames"  # for images that have no file of their own
        self._label_format = label_format
        self._finder = finder
        self._images: list[LabelledImage] = []

    def process(self, frame: Frame, found: Instances) -> Instances:
        thresholds = self._finder.thresholds[found.classes]
        confident = found if "track_id" in found else found[found.confidence > thresholds]
        boxes = confident.boxes_xyxy.astype(np.float64)
        labels = confident.with_columns(boxes_xyxy=boxes, crowd=np.zeros(len(boxes), np.bool_), area=areas(boxes))
        record = Record(self._image_file(frame), frame.size, labels, 0)
        doubt = _image_doubt(found.confidence, thresholds)
        self._images.append(LabelledImage(doubt, record, frame.source.name, frame.number))
        return confident

    def close(self, failed: bool) -> None:
        if self._images and not failed:
            with writing(self._folder):
                self._write_dataset()

    def _image_file(self, frame: Frame) -> Path:
        if frame.is_still and frame.source.path:
            return frame.source.path
        path = self._frames_folder / f"{frame.stem}.jpg"
        write_image(path, frame.pixels)
        return path

    def _write_dataset(self) -> None:
        ranked = list(enumerate(sorted(self._images, key=lambda image: -image.doubt), 1))
        records = [replace(image.record, image_id=rank) for rank, image in ranked]
        note = f"Model-labelled by Lookonce, with {self._finder.path.name}. No person has checked these labels."
        names, keypoints = self._finder.names, self._finder.task.spec.keypoints
        dataset = Dataset(self._folder, self._label_format, names, {"train": records}, [], "", keypoints=keypoints)
        convert(dataset, self._label_format, self._folder, note, numbered=True)

        rows = [(rank, round(image.doubt, 3), image.source_name, image.frame_number) for rank, image in ranked]
        write_atomic(self._folder / "order.csv", csv_bytes([("rank", "doubt", "source", "frame"), *rows]))
        readme = f"{note}\nFile names begin with a rank: the least certain is first.\n"
        write_atomic(self._folder / "README.txt", readme)
        shutil.rmtree(self._frames_folder, ignore_errors=True)
        log(f"{len(records):,} model-labelled images are in {self._folder}, the least certain first.")


def _image_doubt(confidence: Floats, thresholds: Floats) -> float:
    """A box's doubt is 1 at its threshold, and falls to 0 at a confidence of 0 and of 1."""
    below = confidence / np.maximum(thresholds, 1e-6)
    above = (1 - confidence) / np.maximum(1 - thresholds, 1e-6)
    doubts = np.sort(np.minimum(below, above))
    return float(doubts[-DOUBTFUL_BOXES:].sum() / DOUBTFUL_BOXES)
