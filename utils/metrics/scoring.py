"""Load the models that val.py is given, and score each on a data set's images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Dataset, Record
from utils.inference.backends.ensemble import Ensemble
from utils.inference.backends.exported import ExportedBackend
from utils.inference.loading import load_predictor
from utils.inference.nms import VAL_MAX_DET, Nms
from utils.inference.options import predict_options
from utils.inference.predictor import Predictor, Timings
from utils.metrics.evaluate import (
    as_in_detect,
    class_mapping,
    predict_each,
    require_scored_labels,
    scoring_task,
    validation_nms,
    validation_result,
)
from utils.metrics.limits import raised_max_det, raised_max_scored
from utils.metrics.validation_result import ValidationResult, difference
from utils.settings.schema import RuntimeSettings, ValSettings


@dataclass(frozen=True)
class ScoredModel:
    predictor: Predictor
    validation: ValidationResult  # in the data's classes
    framing: Framing  # how the images were scaled or tiled
    speed: dict[str, float]  # milliseconds per image: read, network and nms


def load_each(weights: Sequence[str], settings: RuntimeSettings) -> list[Predictor]:
    """A predictor for each weights file. With none, one for the newest run's."""
    if not weights:
        return [load_predictor((), settings)]
    return [load_predictor((file,), settings) for file in weights]


def is_checkpoint(predictor: Predictor) -> bool:
    """False for an export and for an ensemble."""
    return not isinstance(predictor.backend, ExportedBackend | Ensemble)


def score(predictor: Predictor, dataset: Dataset, records: Sequence[Record], settings: ValSettings) -> ScoredModel:
    """Classes are matched by name. Those of the model that the data lacks are not predicted."""
    task = scoring_task(predictor, dataset)
    require_scored_labels(records, task)
    if settings.single_cls:
        to_data_class = np.zeros(len(predictor.card.names), np.int64)
    else:
        to_data_class = class_mapping(predictor.card.names, dataset)
    shared_classes = tuple(np.flatnonzero(to_data_class >= 0).tolist())
    max_det = settings.max_det or predictor.card.max_det(raised_max_det(records) or VAL_MAX_DET)
    nms = replace(validation_nms(settings, settings.single_cls), max_det=max_det, classes=shared_classes)
    each_nms = nms, as_in_detect(nms)
    options = predict_options(predictor, settings, nms)
    cache = ImageCache(options.framing, max_bytes=0, threads=max(settings.workers, 1))  # each image is needed once

    began, timings = time.perf_counter(), Timings()
    kept = predict_each(predictor, records, options, each_nms, cache, settings.batch_size, timings)
    reading_seconds = time.perf_counter() - began - timings.network - timings.nms
    seconds = {"read": reading_seconds, "network": timings.network, "nms": timings.nms}
    speed = {step: 1000 * total / len(records) for step, total in seconds.items()}

    merges_classes = len(set(to_data_class[list(shared_classes)])) < len(shared_classes) and not settings.single_cls

    def in_data_classes(detections: Instances, its_nms: Nms) -> Instances:
        detections = detections.with_columns(classes=to_data_class[detections.classes])
        return its_nms.suppress(detections) if merges_classes else detections  # those find an object twice

    found, detected = zip(*(map(in_data_classes, of_image, each_nms) for of_image in kept), strict=True)
    max_scored = settings.max_scored or raised_max_scored(records, task)
    validation = validation_result(dataset.names, records, found, max_scored, task)
    if predictor.card.nms:
        max_det = min(max_det, predictor.card.nms["max_det"])
    return ScoredModel(predictor, replace(validation, max_det=max_det, detected=detected), options.framing, speed)


def best_first(models: Sequence[ScoredModel]) -> list[ScoredModel]:
    return sorted(models, key=lambda model: -model.validation.metrics["map50_95"])


def ranking(models: Sequence[ScoredModel]) -> list[dict[str, Any]]:
    """As --json gives it. Each model is compared with the best, on the same draws of the images."""
    ranked = best_first(models)
    return [
        {
            "rank": rank,
            "weights": str(model.predictor.path),
            **{key: model.validation.metrics[key] for key in ("map50_95", "map50")},
            "without_fixes": model.validation.without_fixes,
            "ms": model.speed["network"] + model.speed["nms"],
            **difference(ranked[0].validation, model.validation),
        }
        for rank, model in enumerate(ranked, 1)
    ]
