"""The report of a val.py run, with its plots and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from utils.core.csv_files import csv_bytes
from utils.core.files import write_atomic
from utils.core.logs import log
from utils.datasets.findings import box_counts
from utils.datasets.labels.records import Dataset
from utils.datasets.seen_images import was_trained_on
from utils.inference.predictor import Predictor
from utils.metrics.scoring import ScoredModel
from utils.reporting.advice import RunFacts
from utils.reporting.commands import DATA_KEYS, Commands
from utils.reporting.figures import write_val_figures
from utils.reporting.report import write_findings, write_report
from utils.storage.run_folders import OPTIONS

COMPARED_IMAGES = 5  # the page lists this many where the second model gains most, and as many where it loses most


def save_report(
    folder: Path,
    model: ScoredModel,
    dataset: Dataset,
    result: Mapping[str, Any],
    status: str,
    notes: Sequence[str],
    shown_settings: Mapping[str, Any],
) -> None:
    """`result` is what --json prints, `status` the line under the page's title, and `notes` the lines below that."""
    comparison = result.get("comparison")
    if comparison:
        rows = [(image["image"], image["errors_a"], image["errors_b"]) for image in comparison["images"]]
        write_atomic(folder / "compare.csv", csv_bytes([("image", "errors_a", "errors_b"), *rows]))
        comparison = comparison | {"images": _both_ends(comparison["images"])}

    write_val_figures(folder, model.validation, model.framing.input_spec)
    train_records = dataset.splits.get("train")
    train_counts = box_counts(train_records, len(dataset.names)) if train_records else None
    records = model.validation.records
    is_training = shown_settings["task"] == "train" or not train_records or set(train_records) <= set(records)
    commands = _commands(model.predictor, dataset, shown_settings)
    commands = replace(commands, framing={key: shown_settings[key] for key in ("imgsz", "tile", "augment")})
    facts = RunFacts(model.framing, commands, dataset.fingerprint(), train_counts)
    facts = facts._replace(coverage=f"the {len(records):,} scored images", covers_training=is_training)
    findings = write_findings(folder, model.validation, facts)
    backend = model.predictor.backend
    file = write_report(
        folder,
        findings,
        title=folder.name,
        status=status,
        notes=notes,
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
    options_file = predictor.path.parent.with_name(OPTIONS.name) if predictor.path.parent.name == "weights" else None
    if options_file and options_file.is_file() and was_trained_on(card.fingerprint, dataset):
        return Commands(predictor.path, card.settings | given, options_file)
    of_run = {} if val_settings["data"] else {key: card.settings.get(key) or () for key in DATA_KEYS}
    return Commands(predictor.path, {"imgsz": card.imgsz, "predict": card.task.name, **of_run, **given})


def _both_ends(images: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if len(images) <= 2 * COMPARED_IMAGES:
        return images
    return images[:COMPARED_IMAGES] + images[-COMPARED_IMAGES:]
