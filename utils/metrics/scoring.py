"""Load the models that val.py is given, and score each on a data set's images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.inference.backends.ensemble import Ensemble
from utils.inference.backends.exported import ExportedBackend
from utils.inference.loading import load_predictor
from utils.inference.options import predict_options
from utils.inference.predictor import Predictor, Timings
from utils.labels.records import Dataset, Record
from utils.metrics.evaluate import (
    class_mapping,
    predict_records,
    require_scored_labels,
    scoring_task,
    validation_nms,
    validation_result,
)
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
    options = predict_options(predictor, settings, replace(validation_nms(settings), classes=shared_classes))
    cache = ImageCache(options.framing, max_bytes=0, threads=max(settings.workers, 1))  # each image is needed once

    began, timings = time.perf_counter(), Timings()
    found = predict_records(predictor, records, options, cache, settings.batch_size, timings)
    reading_seconds = time.perf_counter() - began - timings.network - timings.nms
    seconds = {"read": reading_seconds, "network": timings.network, "nms": timings.nms}
    speed = {step: 1000 * total / len(records) for step, total in seconds.items()}

    found = [detections.with_columns(classes=to_data_class[detections.classes]) for detections in found]
    if len(set(to_data_class[list(shared_classes)])) < len(shared_classes) and not settings.single_cls:
        found = [options.nms.suppress(detections) for detections in found]  # merged classes find an object twice
    validation = validation_result(dataset.names, records, found, settings.max_scored, task)
    return ScoredModel(predictor, validation, options.framing, speed)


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
            "ms": model.speed["network"] + model.speed["nms"],
            **difference(ranked[0].validation, model.validation),
        }
        for rank, model in enumerate(ranked, 1)
    ]
