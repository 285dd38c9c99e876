"""Run a predictor over labelled images, and match its detections to the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.instances import Instances
from utils.core.logs import progress_bar
from utils.datasets.cache import ImageCache
from utils.datasets.labels.joined_points import with_points_of
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.load import Edits, load_dataset
from utils.errors import InputError
from utils.inference.nms import VAL_MAX_DET, Nms
from utils.inference.predictor import PredictOptions, Predictor, Timings
from utils.metrics.matching import match
from utils.metrics.thresholds import LOWEST_THRESHOLD
from utils.metrics.validation_result import ValidationResult
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DataSettings, DetectSettings, Scoring, ValSettings
from utils.storage.card import ModelCard
from utils.tasks.task import BOXES, Task


def validation_nms(settings: ValSettings | Scoring, single_cls: bool = False) -> Nms:
    max_det = settings.max_det or VAL_MAX_DET
    return Nms(settings.conf_thres, settings.iou_thres, max_det, multi_label=not single_cls, agnostic=single_cls)


def as_in_detect(nms: Nms) -> Nms:
    """detect.py's, down to the lowest threshold that can be chosen."""
    max_det = max(nms.max_det, VAL_MAX_DET)
    iou_thres = resolve_settings(DetectSettings, {}).iou_thres
    return replace(nms, conf_thres=LOWEST_THRESHOLD, iou_thres=iou_thres, max_det=max_det, multi_label=False)


def card_dataset(card: ModelCard, settings: DataSettings, weights: Path, predict: str = "boxes") -> Dataset:
    """The data set that the settings name, or else the one that the model was trained on, as its run saw it."""
    edits = Edits.of(settings)
    data, images = settings.data, settings.images
    if not data:
        if "data" not in card.settings:
            raise InputError(f"{weights}: does not say what it was trained on. Name a data set with --data.")
        data, images = card.settings["data"], images or card.settings.get("images", ())
        edits = _with_edits_of_run(edits, card.settings)
    if not data:  # each task has generated images of its own
        predict = card.task.name
    dataset = load_dataset(data, images, settings.strict, predict=predict, edits=edits, trained_digest=card.fingerprint)
    return with_points_of(dataset, card.task.keypoints)


def _with_edits_of_run(given: Edits, stored: Mapping[str, Any]) -> Edits:
    """Each setting that is not given is the run's."""
    fixes = given.fixes or stored.get("fixes", ())
    if not given.fixes and (gone := [file for file in fixes if not Path(file).is_file()]):
        raise InputError(
            f"{gone[0]}: the run's fixes are gone. Give their place with --fixes, or none with --fixes ''."
        )
    complete_labels = given.complete_labels or stored.get("complete_labels", False)
    return Edits(given.rename or stored.get("rename", ()), fixes, complete_labels)


def require_scored_labels(records: Sequence[Record], task: Task) -> None:
    if task.spec.has_shapes and all(task.unscored(record.labels).all() for record in records):
        raise InputError(
            f"{records[0].path.parent}: the {len(records):,} images that are to be scored have boxes, but no "
            f"{SHAPE_TITLES[task.spec.name]}. Label some of them, or move labelled images to their split."
        )


def predict_each(
    predictor: Predictor,
    records: Sequence[Record],
    options: PredictOptions,
    each_nms: Sequence[Nms],
    cache: ImageCache,
    batch_size: int,
    timings: Timings | None = None,
) -> list[list[Instances]]:
    """For each image, in the order of the records, what each NMS keeps."""
    found: dict[int, list[Instances]] = {}
    batches = predictor.batches([record.size for record in records], options, batch_size)
    for indices in progress_bar(batches, desc="Validating"):
        batch = [records[index] for index in indices]
        images, sizes = list(cache.get_many(batch)), [record.size for record in batch]
        found.update(zip(indices, predictor.predict_each(images, sizes, options, each_nms, timings), strict=True))
    return [found[index] for index in range(len(records))]


def validation_result(
    names: Sequence[str],
    records: Sequence[Record],
    found: Sequence[Instances],
    max_scored: int | None = None,
    task: Task = BOXES,
) -> ValidationResult:
    matches = [match(detections, record, max_scored, task) for detections, record in zip(found, records, strict=True)]
    return ValidationResult(names, records, found, matches, task, max_scored)
