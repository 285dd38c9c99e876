"""Run the teacher over the unlabelled images. What it is unsure of is marked to be ignored."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, areas
from utils.core.instances import Instances
from utils.core.logs import log, progress_bar, quiet
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Record
from utils.errors import InputError
from utils.inference.loading import load_predictor
from utils.inference.nms import DETECT_MAX_DET, Nms
from utils.inference.options import predict_options
from utils.inference.predictor import Predictor
from utils.metrics.evaluate import predict_each
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings

CONFIDENT, UNCERTAIN = 0.35, 0.2  # from the first a detection is a label, and from the second it is ignored
CHUNK = 8  # images between two saves, and two looks at the clock


def open_teacher(path: Path, device: str) -> tuple[Predictor, DetectSettings]:
    """`device` is as --device takes it."""
    settings = resolve_settings(DetectSettings, {"weights": str(path), "device": device})
    with quiet(True):  # the device's banner is out already
        return load_predictor(settings.weights, settings), settings


def labelled_chunks(
    path: Path, device: str, names: Sequence[str], single_cls: bool, records: Sequence[Record]
) -> Generator[list[Record], None, None]:
    """The records with the teacher's labels, a few at a time. `names` are the student's classes."""
    predictor, settings = open_teacher(path, device)
    class_ids = _student_class_ids(predictor, names, single_cls)
    taught = tuple(np.flatnonzero(class_ids >= 0).tolist())
    # Agnostic, since one object must not get two labels.
    nms = Nms(UNCERTAIN, settings.iou_thres, predictor.card.max_det(DETECT_MAX_DET), agnostic=True, classes=taught)
    options = predict_options(predictor, settings, nms)
    images = ImageCache(options.framing, max_bytes=0)
    for start in progress_bar(range(0, len(records), CHUNK), desc="The teacher is labelling"):
        chunk = records[start : start + CHUNK]
        with quiet(True):  # it has a progress bar of its own
            detections = predict_each(predictor, chunk, options, [nms], images, CHUNK)
        yield [
            replace(record, labels=as_labels(found.boxes_xyxy, class_ids[found.classes], found.confidence < CONFIDENT))
            for record, (found,) in zip(chunk, detections, strict=True)
        ]


def as_labels(boxes_xyxy: Floats, classes: NDArray[np.int64], is_uncertain: NDArray[np.bool_]) -> Instances:
    """Training ignores an uncertain box as it does a crowd. Boxes are rounded as their file will hold them."""
    boxes = boxes_xyxy.astype(np.float64).round(2)
    return Instances(boxes, classes, crowd=is_uncertain, area=areas(boxes))[areas(boxes) > 0]


def _student_class_ids(teacher: Predictor, names: Sequence[str], single_cls: bool) -> NDArray[np.int64]:
    """For each of the teacher's classes, the student's of the same name, or -1."""
    teacher_names = teacher.card.names
    if single_cls:
        return np.zeros(len(teacher_names), np.int64)
    if missing := [name for name in names if name not in teacher_names]:
        raise InputError(
            f"--teacher {teacher.path}: lacks these classes of the data, which it would teach as background: "
            f"{', '.join(missing)}. Train the teacher on this data first."
        )
    if unused := [name for name in teacher_names if name not in names]:
        log(f"{len(unused):,} of the teacher's classes, such as {unused[0]}, are not the data's, and are not taught.")
    return np.array([names.index(name) if name in names else -1 for name in teacher_names])
