"""The files that val.py saves: its detections, its thresholds and its report."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from utils.core.csv_files import csv_bytes
from utils.core.files import write_atomic
from utils.core.logs import log
from utils.core.shell import shell_join
from utils.datasets.findings import box_counts
from utils.datasets.labels.disk import unique_stems
from utils.datasets.labels.records import Dataset, Record
from utils.errors import InputError
from utils.inference.backends.ensemble import Ensemble
from utils.inference.backends.exported import ExportedBackend
from utils.inference.predictor import Predictor
from utils.metrics.scoring import ScoredModel
from utils.metrics.validation_result import ValidationResult
from utils.reporting.advice import RunFacts
from utils.reporting.commands import DATA_KEYS, Commands
from utils.reporting.figures import write_val_figures
from utils.reporting.report import write_findings, write_report
from utils.settings.conversion import plain_values
from utils.settings.schema import ValSettings
from utils.storage.run_folders import OPTIONS, create_run_folder
from utils.video.writers import coco_results, write_labels

COMPARED_IMAGES = 5  # the page lists this many where the second model gains most, and as many where it loses most


def save_files(
    model: ScoredModel, dataset: Dataset, result: dict[str, Any], settings: ValSettings, model_name: str
) -> dict[str, str | None]:
    """Returns `save_dir` and `predictions`, as --json gives them. With nothing to save, no folder is made."""
    paths: dict[str, str | None] = {"save_dir": None, "predictions": None}
    if settings.noplots and not (settings.save_txt or settings.save_json or settings.thresholds):
        return paths

    folder = create_run_folder(settings)
    paths["save_dir"] = str(folder)
    if settings.save_txt:
        _save_label_files(folder, model.validation, settings.save_conf)
    if settings.save_json:
        file = folder / f"{model.predictor.path.stem}_predictions.json"
        _save_coco_results(file, model.validation, dataset.result_ids)
        paths["predictions"] = str(file)
    if settings.thresholds:
        _save_thresholds(folder, model.predictor, result["thresholds"])
    if not settings.noplots:
        status = f"{model_name} on the {settings.task} split of {dataset.source}"
        _save_report(folder, model, dataset, result, status, plain_values(settings))
    return paths


def _save_label_files(folder: Path, validation: ValidationResult, with_confidence: bool) -> None:
    """One YOLO label file for each image, in `folder`/labels."""
    records = validation.records
    if any(record.path.resolve().is_relative_to(folder.resolve()) for record in records):
        raise InputError(f"{folder}: holds the data, whose labels must not be overwritten. Use another --name.")
    stems = unique_stems([record.path.stem for record in records])
    for record, found, stem in zip(records, validation.found, stems, strict=True):
        write_labels(folder / "labels" / f"{stem}.txt", found, record.size, with_confidence)
    log(f"Label files are in {folder / 'labels'}")


def _save_coco_results(file: Path, validation: ValidationResult, category_ids: Sequence[int | str]) -> None:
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


def _save_thresholds(folder: Path, predictor: Predictor, thresholds: Mapping[str, float]) -> None:
    """They go into a copy of the checkpoint, since the user's weights are never changed."""
    if not thresholds:
        log("No thresholds are stored: they need more labelled images.")
        return
    known = {name: threshold for name, threshold in thresholds.items() if name in predictor.card.names}
    log(f"Thresholds: --conf {shell_join(f'{name}={threshold}' for name, threshold in known.items())}")
    if isinstance(predictor.backend, ExportedBackend | Ensemble):
        log("To store them for --conf auto, give one checkpoint, and export the copy that is written.")
        return

    from models.importers.restore import open_checkpoint
    from utils.storage.checkpoints import save_checkpoint

    file = folder / f"{predictor.path.stem}_thresholds.safetensors"
    copy = replace(open_checkpoint(predictor.path), thresholds=known, state=None, state_tensors={})
    # Thresholds that were measured with no second look are for a model that has none.
    save_checkpoint(file, copy if predictor.card.second_look else replace(copy, second_look=None, look_weights={}))
    log(f"{file} is a copy of the weights that holds them, for --conf auto and for exports.")


def _save_report(
    folder: Path,
    model: ScoredModel,
    dataset: Dataset,
    result: Mapping[str, Any],
    status: str,
    shown_settings: Mapping[str, Any],
) -> None:
    """`result` is what --json prints, and `status` the line under the page's title."""
    comparison = result.get("comparison")
    if comparison:
        rows = [(image["image"], image["errors_a"], image["errors_b"]) for image in comparison["images"]]
        write_atomic(folder / "compare.csv", csv_bytes([("image", "errors_a", "errors_b"), *rows]))
        shown = list(comparison["images"])
        del shown[COMPARED_IMAGES:-COMPARED_IMAGES]
        comparison = comparison | {"images": shown}

    write_val_figures(folder, model.validation, model.framing.input_spec)
    train_records = dataset.splits.get("train")
    train_counts = box_counts(train_records, len(dataset.names)) if train_records else None
    records = model.validation.records
    is_training = shown_settings["task"] == "train" or not train_records or set(train_records) <= set(records)
    commands = _commands(model.predictor, dataset, shown_settings)
    coverage = f"the {len(records):,} scored images"
    facts = RunFacts(
        model.framing, commands, dataset.digest, train_counts, coverage=coverage, covers_training=is_training
    )
    findings = write_findings(folder, model.validation, facts)
    backend = model.predictor.backend
    file = write_report(
        folder,
        findings,
        title=folder.name,
        status=status,
        notes=result["notes"],
        times={"Reading": model.speed["read"], "Network": model.speed["network"], "NMS": model.speed["nms"]},
        unit="ms per image",
        device=f"{backend.name} on {backend.device}",
        settings=shown_settings,
        comparison=comparison,
        ranking=result.get("ranking"),
    )
    log(f"Open {file} to see where it goes wrong, and what to do next.")


def _commands(predictor: Predictor, dataset: Dataset, val_settings: Mapping[str, Any]) -> Commands:
    """They repeat the weights' run, if its folder is there and val.py was given no other data."""
    card, given = predictor.card, {key: val_settings[key] for key in DATA_KEYS if val_settings[key]}
    framing = {key: val_settings[key] for key in ("imgsz", "tile", "augment")}
    options_file = predictor.path.parent.parent / OPTIONS
    if predictor.path.parent.name == "weights" and options_file.is_file() and card.fingerprint == dataset.digest:
        return Commands(predictor.path, card.settings | given, options_file, framing)
    of_run = {} if val_settings["data"] else {key: card.settings.get(key) or () for key in DATA_KEYS}
    settings = {"imgsz": card.imgsz, "predict": card.task.name, **of_run, **given}
    return Commands(predictor.path, settings, framing=framing)
