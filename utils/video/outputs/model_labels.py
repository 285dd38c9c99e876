"""Detections as a data set for a labelling tool to correct, with the images that teach the most first."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from utils.core.csv_files import csv_bytes
from utils.core.files import write_atomic, writing
from utils.core.geometry.boxes import areas
from utils.core.images import Pixels, read_header, write_image
from utils.core.instances import Instances
from utils.core.logs import log
from utils.datasets.choosing import doubt_per_box, labelling_order
from utils.datasets.duplicates import joined, tell_copies_apart
from utils.datasets.formats.convert import convert
from utils.datasets.formats.yolo_folders import labels_path
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.look_alikes import alike_pairs
from utils.datasets.thumbnails import SIDE
from utils.errors import InputError
from utils.video.frames import Frame
from utils.video.outputs.stage import FrameStage
from utils.video.pipeline.finders import Finder

STACKED_IOU = 0.5  # two detections of different classes that overlap more are one object
LOOK_SIDE = 12  # pixels of the thumbnails by which a varied order is chosen


class LabelledImage(NamedTuple):
    doubt: float
    record: Record
    source_name: str
    frame_number: int | None
    thumbnail: Pixels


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
        file = self._image_file(frame)
        record = Record(file, frame.size, self._one_for_each_object(labels), 0, read_header(file).sample)
        doubt = doubt_per_box(found.confidence, thresholds)
        grey = cv2.cvtColor(frame.scaled, cv2.COLOR_RGB2GRAY)
        thumbnail = np.asarray(cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA), np.uint8)
        self._images.append(LabelledImage(doubt, record, frame.source.name, frame.number, thumbnail))
        return confident

    def close(self, failed: bool) -> None:
        if failed:
            return
        if images := self._unlabelled():
            with writing(self._folder):
                self._write_dataset(_in_labelling_order(images))
        shutil.rmtree(self._frames_folder, ignore_errors=True)

    def _unlabelled(self) -> list[LabelledImage]:
        """Without the images that the model's run had, under any name, and those that have a label file."""
        records = [image.record for image in self._images]
        tell_copies_apart([records])
        known = self._finder.labelled_images
        pairs = zip(self._images, records, strict=True)
        images = [image for image, record in pairs if not (record.content in known or _has_label_file(record.path))]
        if count := len(records) - len(images):
            log(f"{count:,} of the {len(records):,} images are labelled already, so the data set leaves them out.")
        return images

    def _one_for_each_object(self, found: Instances) -> Instances:
        """NMS goes class by class, so an object of a doubtful class has several boxes. The most confident stays."""
        found = found[np.argsort(-found.confidence, kind="stable")]
        is_stacked = self._finder.task.similarity(found, found) > STACKED_IOU
        is_stacked &= found.classes[:, None] != found.classes
        kept: list[int] = []
        for row in range(len(found)):
            if not is_stacked[row, kept].any():
                kept.append(row)
        return found[np.array(kept, np.intp)]

    def _image_file(self, frame: Frame) -> Path:
        if frame.is_still and frame.source.path:
            return frame.source.path
        path = self._frames_folder / f"{frame.stem}.jpg"
        write_image(path, frame.pixels)
        return path

    def _write_dataset(self, images: list[LabelledImage]) -> None:
        ranked = list(enumerate(images, 1))
        records = [replace(image.record, image_id=rank) for rank, image in ranked]
        note = f"Model-labelled by Lookonce, with {self._finder.path.name}. No person has checked these labels."
        names, keypoints = self._finder.names, self._finder.task.spec.keypoints
        dataset = Dataset(self._folder, self._label_format, names, {"train": records}, [], "", keypoints=keypoints)
        convert(dataset, self._label_format, self._folder, note, numbered=True)

        rows = [(rank, round(image.doubt, 3), image.source_name, image.frame_number) for rank, image in ranked]
        write_atomic(self._folder / "order.csv", csv_bytes([("rank", "doubt", "source", "frame"), *rows]))
        readme = f"{note}\nFile names begin with a rank: label them in that order.\n"
        write_atomic(self._folder / "README.txt", readme)
        log(f"{len(records):,} model-labelled images are in {self._folder}, in the order to label them.")


def _has_label_file(image: Path) -> bool:
    """As in YOLO's layout: labels/a.txt for images/a.jpg."""
    folder = image.absolute().parent.as_posix()
    return labels_path(folder) != folder and Path(labels_path(folder), f"{image.stem}.txt").is_file()


def _in_labelling_order(images: list[LabelledImage]) -> list[LabelledImage]:
    thumbnails, everything = np.stack([image.thumbnail for image in images]), range(len(images))
    pairs = alike_pairs([image.record for image in images], thumbnails, everything, everything)
    groups = joined(np.arange(len(images)), pairs).tolist()
    small = [cv2.resize(one, (LOOK_SIDE, LOOK_SIDE), interpolation=cv2.INTER_AREA).ravel() for one in thumbnails]
    looks, doubts = np.array(small, np.float32), np.array([image.doubt for image in images])
    return [images[index] for index in labelling_order(doubts, looks, groups, looks[:0])]
