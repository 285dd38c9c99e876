"""Save the detections that val.py scored: --save-txt and --save-json."""

import json
from collections.abc import Sequence
from pathlib import Path

from utils.core.files import write_atomic
from utils.core.logs import log, warn
from utils.errors import InputError
from utils.metrics.validation_result import ValidationResult
from utils.streams.writers import coco_results, unique_stems, write_labels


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
    if len({record.image_id for record in records}) < len(records):
        warn(f"some images share a file name, and so an image_id in {file}. Rename them to score that file.")
    rows = []
    for record, found in zip(records, validation.found, strict=True):
        rows += coco_results(found, record.size, record.image_id, category_ids)
    write_atomic(file, json.dumps(rows))
    log(f"Detections are in {file}")
