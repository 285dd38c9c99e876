"""The suspects that the page lets a person judge, with their pictures, in a bounded number of bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, intersections
from utils.core.images import read_image
from utils.core.input_spec import InputSpec
from utils.datasets.edits.fixes_file import image_hash
from utils.datasets.labels.records import Record, label_place
from utils.metrics.suspects import LIKELY_SCORE, Suspect
from utils.reporting.gallery import jpeg_url, sketches
from utils.tasks.task import Task

MAX_SUSPECTS, MAX_PICTURES, MAX_UNLIKELY_PICTURES = 1000, 200, 40
PICTURE_SIDE, PICTURE_BYTES = 900, 60_000
LEAST_SIDE = 24  # pixels of a picture; a smaller object gets a part of its image, and not the whole
MAX_LABELS = 5000  # drawn in a picture
LOWEST_SCORE = 0.2  # of a suspect in the page


class Picture(NamedTuple):
    record: Record
    window: Floats  # (4,) the part of the image that it shows


def suspect_entries(suspects: Sequence[Suspect], task: Task, spec: InputSpec, max_bytes: int) -> dict[str, Any]:
    """The likeliest get pictures while the bytes last. Later ones are listed if a picture shows them anyway."""
    pictures: list[Picture] = []
    picture_entries, entries = [], []
    for suspect in suspects[:MAX_SUSPECTS]:
        if suspect.score < LOWEST_SCORE:
            break
        index = next((index for index, picture in enumerate(pictures) if _shows(picture, suspect)), None)
        if index is None:
            most_pictures = MAX_PICTURES if suspect.score >= LIKELY_SCORE else MAX_UNLIKELY_PICTURES
            if max_bytes < 2 * PICTURE_BYTES or len(pictures) >= most_pictures:
                continue
            index = len(pictures)
            pictures.append(Picture(suspect.image.record, _window_for(suspect)))
            picture_entries.append(_picture_entry(pictures[-1], spec))
            max_bytes -= len(ascii(picture_entries[-1]))
        entry = _entry(suspect, task) | {"picture": index}
        max_bytes -= len(ascii(entry))
        if max_bytes < 0:
            break
        entries.append(entry)
    likely_count = len([suspect for suspect in suspects if suspect.score >= LIKELY_SCORE])
    return {"pictures": picture_entries, "list": entries, "likely_count": likely_count}


def _shows(picture: Picture, suspect: Suspect) -> bool:
    if picture.record is not suspect.image.record:
        return False
    own_side = np.ptp(_window_for(suspect).reshape(2, 2), axis=0).max()
    boxes, window = suspect.boxes_xyxy.clip(0, picture.record.size * 2), picture.window
    is_inside = (boxes[:, :2] >= window[:2]).all() and (boxes[:, 2:] <= window[2:]).all()
    return bool(is_inside and (window[2:] - window[:2]).max() <= 1.5 * own_side)


def _window_for(suspect: Suspect) -> Floats:
    size, boxes = np.array(suspect.image.record.size), suspect.boxes_xyxy
    top_left, bottom_right = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    side = max((bottom_right - top_left).max() * PICTURE_SIDE / LEAST_SIDE, 1.25 * PICTURE_SIDE)
    sides = np.minimum(side, size).round()
    corner = np.clip((top_left + bottom_right - sides) / 2, 0, size - sides).round()
    return np.concatenate([corner, corner + sides])


def _picture_entry(picture: Picture, spec: InputSpec) -> dict[str, Any]:
    record, window = picture
    scale = min(PICTURE_SIDE / (window[2:] - window[:2]).max(), 1)
    pixels = read_image(record.path, record.size, max(round(max(record.size) * scale), 1), spec)
    left, top, right, bottom = (window * scale).round().astype(int)
    labels = record.labels[intersections(record.labels.boxes_xyxy, window[None])[:, 0] > 0][:MAX_LABELS]
    return {
        "image": str(record.path),
        "hash": image_hash(record.content),
        "size": record.size,
        "window": window.astype(int).tolist(),
        "jpeg": jpeg_url(pixels[top : max(bottom, top + 1), left : max(right, left + 1)], PICTURE_BYTES),
        "labels": np.column_stack([_hundredths(labels.boxes_xyxy), labels.classes]).tolist(),
    }


def _hundredths(boxes_xyxy: Floats) -> NDArray[np.int64]:
    """Of a pixel. The page knows a label by these numbers, as a suspect and among its picture's labels."""
    return (100 * boxes_xyxy.astype(float)).round().astype(np.int64)


def _entry(suspect: Suspect, task: Task) -> dict[str, Any]:
    image = suspect.image
    entry: dict[str, Any] = {"fault": suspect.fault, "is_likely": bool(suspect.score >= LIKELY_SCORE)}
    for key, table, row in (("label", image.labels, suspect.label), ("found", image.found, suspect.row)):
        if row is not None:
            box = _hundredths(table.boxes_xyxy[row]).tolist()
            shape = next(iter(sketches(table[[row]], task)), [])
            entry[key] = {"box": box, "class": int(table.classes[row]), "shape": shape}
    if suspect.row is not None:
        entry["found"]["conf"] = round(float(image.found.confidence[suspect.row]), 2)
    entry["place"] = label_file(suspect)
    return entry


def label_file(suspect: Suspect) -> str:
    """Where its label is written. For an object with no label, the file of its image's other labels, if any."""
    labels = suspect.image.labels
    if suspect.label is not None:
        return str(label_place(labels, suspect.label) or "")
    place = label_place(labels, 0) if len(labels) else None
    return place.file if place else ""
