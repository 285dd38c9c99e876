"""Save the detections that val.py scored: --save-txt and --save-json."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from utils.core.files import write_atomic
from utils.core.logs import log
from utils.datasets.labels.records import Record
from utils.errors import InputError
from utils.metrics.validation_result import ValidationResult
from utils.video.writers import coco_results, unique_stems, write_labels


def save_label_files(folder: Path, validation: ValidationResult, with_confidence: bool) -> None:
    """One YOLO label file for each image, in `folder`/labels."""
    records = validation.records
    if any(record.path.resolve().is_relative_to(folder.resolve()) for record in records):
        raise InputError(f"{folder}: holds the data, whose labels must not be overwritten. Use another --name.")
    stems = unique_stems([record.path.stem for record in records])
    for record, found, stem in zip(records, validation.found, stems, strict=True):
        write_labels(folder / "labels" / f"{stem}.txt", found, record.size, with_confidence)
    log(f"Label files are in {folder / 'labels'}")


def save_coco_results(file: Path, validation: ValidationResult, category_ids: Sequence[int | str]) -> None:
    records = validation.records
    rows = []
    for record, found, image_id in zip(records, validation.found, _unique_ids(records), strict=True):
        rows += coco_results(found, record.size, image_id, category_ids)
    write_atomic(file, json.dumps(rows))
    log(f"Detections are in {file}")


def _unique_ids(records: Sequence[Record]) -> list[int | str]:
    """Images that share an id get their paths instead, from the folder that holds them all."""
    counts = Counter(record.image_id for record in records)
    clashing = [record for record in records if counts[record.image_id] > 1]
    if not clashing:
        return [record.image_id for record in records]
    try:
        root = os.path.commonpath([record.path.parent for record in clashing])
        paths = [record.path.relative_to(root).as_posix() for record in clashing]
    except ValueError:  # they are on several drives
        paths = [record.path.as_posix() for record in clashing]
    # Merged sets may list one file twice, and a path may be another image's stem.
    new_ids = dict(zip(clashing, unique_stems([*map(str, counts), *paths])[len(counts) :], strict=True))
    log(
        f"{len(clashing):,} images share an image_id with another, so each gets its path as one: {new_ids[clashing[0]]}"
    )
    return [new_ids.get(record, record.image_id) for record in records]
