"""Score a detector on labelled images with COCO's metrics, and report where it goes wrong.

python val.py                                       the newest weights, on the data they were trained on
python val.py --weights runs/train/exp --data data.yaml --task test --save-json
python val.py --weights runs/train/exp runs/train/exp2 --compare
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.compat.returned import ValResult
from utils.core.files import write_atomic
from utils.core.logs import log, quiet, warn
from utils.core.shell import shell_join
from utils.errors import InputError
from utils.settings.cli import run_command
from utils.settings.conversion import plain_values
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings
from utils.settings.values import BEST_F1
from utils.storage.run_folders import create_run_folder

if TYPE_CHECKING:  # NumPy and OpenCV are imported inside the functions, so that --help answers at once
    from utils.inference.predictor import Predictor
    from utils.labels.records import Dataset, Record
    from utils.metrics.validation_result import ValidationResult


def run(data: Any = None, **flags: Any) -> dict[str, Any]:
    """Validate with these flags, named as under `val` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(ValSettings, translate("val", flags if data is None else flags | {"data": data}))
    if settings.compare and len(settings.weights) != 2:
        raise InputError("--compare needs two weights: --weights A B --compare")
    if settings.conf_thres > 0.001:
        warn(f"--conf {settings.conf_thres} cuts the PR curves short, so mAP will be too low. It is meant to be 0.001.")
    if settings.save_conf and not settings.save_txt:
        warn("--save-conf does nothing without --save-txt.")

    from utils.datasets.load import as_one_class, report_dataset
    from utils.inference.loading import load_predictor
    from utils.metrics.evaluate import card_dataset
    from utils.metrics.limits import limit_warning
    from utils.metrics.scored_images import choose_images, read_histories, training_warnings
    from utils.metrics.thresholds import class_thresholds
    from utils.metrics.validation_result import compare
    from utils.reporting.tables import comparison_text, metrics_table

    # When two are compared, the rest of the output is of the second.
    groups = [(each,) for each in settings.weights] if settings.compare else [settings.weights]
    models = [load_predictor(group, settings) for group in groups]
    model, card = models[-1], models[-1].card
    dataset = card_dataset(card, settings, model.path)
    settings = replace(settings, single_cls=settings.single_cls or card.settings.get("single_cls", False))
    dataset = as_one_class(dataset) if settings.single_cls else dataset
    report_dataset(dataset)
    is_ensemble = len(groups[-1]) > 1
    members = open_members(settings) if is_ensemble else models
    histories = read_histories(members, dataset)
    records = choose_images(dataset, settings.task, histories)

    scored = [score(each, dataset, records, settings) for each in models]
    review, speed = scored[-1]
    subject = str(model.path)
    if is_ensemble:
        subject = f"An ensemble of {len(members)} models ({', '.join(str(member.path) for member in members)})"
        log(f"{subject} is scored as one. To score two models apart, add --compare.")
    log(metrics_table(review.metrics, settings.verbose))
    warnings = training_warnings(records, histories)
    for opened, (scores, _) in zip(models, scored, strict=True):
        text = limit_warning(scores, settings.max_det, settings.max_scored, inner_nms=opened.card.nms)
        if text and text not in warnings:
            warnings.append(text)
    for text in warnings:
        warn(text)
    log("Per image: {read:.1f} ms to read, {network:.1f} in the network and {nms:.1f} for NMS.".format(**speed))
    thresholds = class_thresholds(review.matches, review.names, settings.thresholds or BEST_F1)
    result = {"weights": str(model.path), **model.runtime(), **review.metrics, "speed": speed, "thresholds": thresholds}
    if settings.compare:
        result["comparison"] = {"a": str(models[0].path), "b": str(model.path), **compare(scored[0][0], review)}
        log(comparison_text(result["comparison"]))

    wanted = settings.save_json or settings.save_txt or settings.thresholds or not settings.noplots
    folder = create_run_folder(settings) if wanted else None
    result |= {"save_dir": folder and str(folder), "predictions": None}
    if folder:
        result["predictions"] = save_detections(folder, model, review, dataset, settings)
        if settings.thresholds:
            save_thresholds(folder, model, thresholds, is_ensemble)
        if not settings.noplots:
            save_report(folder, model, review, dataset, settings, result, subject, warnings)
    return ValResult(result)


def open_members(settings: ValSettings) -> list[Predictor]:
    """Each model of an ensemble on its own, for what it tells of its training."""
    from utils.inference.loading import load_predictor

    with quiet(True):
        return [load_predictor((weights,), settings) for weights in settings.weights]


def score(
    model: Predictor, dataset: Dataset, records: Sequence[Record], settings: ValSettings
) -> tuple[ValidationResult, dict[str, float]]:
    """-> the detections, in the data's classes, and the milliseconds that an image took."""
    import numpy as np

    from utils.datasets.cache import ImageCache
    from utils.inference.options import predict_options
    from utils.inference.predictor import Timings
    from utils.metrics.evaluate import class_mapping, predict_records, validation_nms, validation_result

    card = model.card
    to_data_class = np.zeros(len(card.names), np.int64) if settings.single_cls else class_mapping(card.names, dataset)
    known = tuple((to_data_class >= 0).nonzero()[0].tolist())
    options = predict_options(model, settings, replace(validation_nms(settings), classes=known))
    cache = ImageCache(options.framing, max_bytes=0, threads=max(settings.workers, 1))  # each image is needed once
    began, timings = time.perf_counter(), Timings()
    found = predict_records(model, records, options, cache, settings.batch_size, timings)
    seconds = {"read": time.perf_counter() - began - timings.network - timings.nms}
    seconds |= {"network": timings.network, "nms": timings.nms}
    found = [each.with_columns(classes=to_data_class[each.classes]) for each in found]
    review = validation_result(dataset.names, records, found, settings.max_scored)
    return review, {key: 1000 * each / len(records) for key, each in seconds.items()}


def save_detections(
    folder: Path, model: Predictor, review: ValidationResult, dataset: Dataset, settings: ValSettings
) -> str | None:
    """Returns the file of --save-json."""
    from utils.streams.writers import coco_results, unique_stems, write_labels

    records = review.records
    if settings.save_txt:
        if any(record.path.resolve().is_relative_to(folder.resolve()) for record in records):
            raise InputError(f"{folder}: holds the data, whose labels must not be overwritten. Use another --name.")
        stems = unique_stems([record.path.stem for record in records])
        for record, found, stem in zip(records, review.found, stems, strict=True):
            write_labels(folder / "labels" / f"{stem}.txt", found, record.size, settings.save_conf)
        log(f"Label files are in {folder / 'labels'}")
    if not settings.save_json:
        return None
    file = folder / f"{model.path.stem}_predictions.json"
    if len({record.image_id for record in records}) < len(records):
        warn(f"some images share a file name, and so an image_id in {file}. Rename them to score that file.")
    pairs = zip(review.found, records, strict=True)
    write_atomic(
        file,
        json.dumps([row for found, each in pairs for row in coco_results(found, each.image_id, dataset.result_ids)]),
    )
    log(f"Detections are in {file}")
    return str(file)


def save_thresholds(folder: Path, model: Predictor, thresholds: dict[str, float], is_ensemble: bool) -> None:
    """In a copy, since the weights given are never changed."""
    thresholds = {name: value for name, value in thresholds.items() if name in model.card.names}
    log(f"Thresholds: --conf {shell_join(f'{name}={value}' for name, value in thresholds.items())}")
    if is_ensemble or model.backend.name != "torch" or model.path.suffix == ".torchscript":
        return log("To store them for --conf auto, give one checkpoint, and export the copy that is written.")
    from models.importers.restore import open_checkpoint
    from utils.storage.checkpoints import save_checkpoint

    file = folder / f"{model.path.stem}_thresholds.safetensors"
    save_checkpoint(file, replace(open_checkpoint(model.path), thresholds=thresholds, state=None, state_tensors={}))
    log(f"{file} is a copy of the weights that holds them, for --conf auto and for exports.")


def save_report(
    folder: Path,
    model: Predictor,
    review: ValidationResult,
    dataset: Dataset,
    settings: ValSettings,
    result: dict[str, Any],
    subject: str,
    warnings: Sequence[str],
) -> None:
    """`subject` names what was scored."""
    from utils.core.csv_files import csv_bytes
    from utils.datasets.findings import box_counts
    from utils.inference.options import predict_options
    from utils.metrics.evaluate import validation_nms
    from utils.reporting.advice import Context
    from utils.reporting.figures import write_val_figures
    from utils.reporting.report import write_findings, write_report

    train_records = dataset.splits.get("train")
    with quiet(True):
        framing = predict_options(model, settings, validation_nms(settings)).framing
    context = Context(framing, box_counts(train_records, len(dataset.names)) if train_records else None)
    if comparison := result.get("comparison"):
        images = comparison["images"]
        write_atomic(
            folder / "compare.csv", csv_bytes([("image", "errors_a", "errors_b"), *(each.values() for each in images)])
        )
        comparison = comparison | {"images": images if len(images) <= 10 else images[:5] + images[-5:]}
    write_val_figures(folder, review)
    file = write_report(
        folder,
        write_findings(folder, review, context),
        title=folder.name,
        status=f"{subject} on the {settings.task} split of {dataset.source}",
        warnings=warnings,
        times=dict(zip(("Reading", "Network", "NMS"), result["speed"].values(), strict=True)),
        unit="ms per image",
        device=f"{model.backend.name} on {model.backend.device}",
        settings=plain_values(settings),
        thresholds=result["thresholds"],
        comparison=comparison,
    )
    log(f"Open {file} to see where it goes wrong, and what to do next.")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ValSettings, __doc__, yolov5_flags("val")), run, argv)


if __name__ == "__main__":
    sys.exit(main())
