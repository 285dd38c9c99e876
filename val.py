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
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.cli import Parser, run_command
from utils.config import resolve_settings
from utils.errors import InputError
from utils.files import write_atomic
from utils.logs import log, quiet, warn
from utils.returned import ValResult
from utils.runs import create_run_folder
from utils.settings import ValSettings
from utils.shell import shell_join

if TYPE_CHECKING:  # NumPy and OpenCV are imported inside the functions, so that --help answers at once
    from utils.datasets.records import Dataset, Record
    from utils.inference.open_model import OpenModel
    from utils.metrics.review import Review


def run(data: Any = None, **flags: Any) -> dict[str, Any]:
    """Validate with these flags, named as under `val` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(ValSettings, flags if data is None else flags | {"data": data})
    if settings.compare and len(settings.weights) != 2:
        raise InputError("--compare needs two weights: --weights A B --compare")
    if settings.conf_thres > 0.001:
        warn(f"--conf {settings.conf_thres} cuts the PR curves short, so mAP will be too low. It is meant to be 0.001.")
    if settings.save_conf and not settings.save_txt:
        warn("--save-conf does nothing without --save-txt.")

    from utils.datasets.load import as_one_class, report_dataset
    from utils.inference.open_model import open_model
    from utils.metrics.evaluate import card_dataset
    from utils.metrics.limits import limit_warning
    from utils.metrics.review import compare
    from utils.metrics.scored_images import choose_images, read_histories, training_warnings
    from utils.metrics.thresholds import class_thresholds
    from utils.reporting.tables import comparison_text, metrics_table

    # When two are compared, the rest of the output is of the second.
    groups = [(each,) for each in settings.weights] if settings.compare else [settings.weights]
    models = [open_model(replace(settings, weights=group)) for group in groups]
    model, card = models[-1], models[-1].backend.card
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
        text = limit_warning(scores, settings.max_det, settings.max_scored, inner_nms=opened.backend.card.nms)
        if text and text not in warnings:
            warnings.append(text)
    for text in warnings:
        warn(text)
    log("Per image: {read:.1f} ms to read, {network:.1f} in the network and {nms:.1f} for NMS.".format(**speed))
    thresholds = class_thresholds(review.matches, review.names, settings.thresholds or "f1")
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


def open_members(settings: ValSettings) -> list[OpenModel]:
    """Each model of an ensemble on its own, for what it tells of its training."""
    from utils.inference.open_model import open_model

    with quiet(True):
        return [open_model(replace(settings, weights=(weights,))) for weights in settings.weights]


def score(
    model: OpenModel, dataset: Dataset, records: Sequence[Record], settings: ValSettings
) -> tuple[Review, dict[str, float]]:
    """-> the detections, in the data's classes, and the milliseconds that an image took."""
    import numpy as np

    from utils.datasets.cache import ImageCache
    from utils.inference.open_model import checked_nms
    from utils.inference.stopwatch import Timed
    from utils.metrics.evaluate import class_mapping, predict_records, review_of, validation_nms

    card = model.backend.card
    to_data_class = np.zeros(len(card.names), np.int64) if settings.single_cls else class_mapping(card.names, dataset)
    known = tuple((to_data_class >= 0).nonzero()[0].tolist())
    nms: Any = Timed(checked_nms(replace(validation_nms(settings), classes=known), card))
    backend: Any = Timed(model.backend)
    cache = ImageCache(model.framing, max_bytes=0, threads=max(settings.workers, 1))  # each image is needed once
    began = time.perf_counter()
    found = predict_records(model._replace(backend=backend), records, cache, nms, settings.batch_size)
    seconds = {"read": time.perf_counter() - began - backend.seconds - nms.seconds}
    seconds |= {"network": backend.seconds, "nms": nms.seconds}
    found = [replace(each, cls=to_data_class[each.cls]) for each in found]
    review = review_of(dataset.names, records, found, settings.max_scored)
    return review, {key: 1000 * each / len(records) for key, each in seconds.items()}


def save_detections(
    folder: Path, model: OpenModel, review: Review, dataset: Dataset, settings: ValSettings
) -> str | None:
    """Returns the file of --save-json."""
    from utils.inference.writers import coco_results, unique_stems, write_labels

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


def save_thresholds(folder: Path, model: OpenModel, thresholds: dict[str, float], is_ensemble: bool) -> None:
    """In a copy, since the weights given are never changed."""
    thresholds = {name: value for name, value in thresholds.items() if name in model.backend.card.names}
    log(f"Thresholds: --conf {shell_join(f'{name}={value}' for name, value in thresholds.items())}")
    if is_ensemble or model.backend.name != "torch" or model.path.suffix == ".torchscript":
        return log("To store them for --conf auto, give one checkpoint, and export the copy that is written.")
    from models.restore import open_checkpoint
    from utils.checkpoints import save_checkpoint

    file = folder / f"{model.path.stem}_thresholds.safetensors"
    save_checkpoint(file, replace(open_checkpoint(model.path), thresholds=thresholds, state=None, state_tensors={}))
    log(f"{file} is a copy of the weights that holds them, for --conf auto and for exports.")


def save_report(
    folder: Path,
    model: OpenModel,
    review: Review,
    dataset: Dataset,
    settings: ValSettings,
    result: dict[str, Any],
    subject: str,
    warnings: Sequence[str],
) -> None:
    """`subject` names what was scored."""
    from utils.csv_files import csv_bytes
    from utils.datasets.findings import box_counts
    from utils.reporting.advice import Context
    from utils.reporting.figures import write_val_figures
    from utils.reporting.report import write_findings, write_report

    train_records = dataset.splits.get("train")
    context = Context(model.framing, box_counts(train_records, len(dataset.names)) if train_records else None)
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
        settings=asdict(settings),
        thresholds=result["thresholds"],
        comparison=comparison,
    )
    log(f"Open {file} to see where it goes wrong, and what to do next.")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ValSettings, __doc__), run, argv)


if __name__ == "__main__":
    sys.exit(main())
