"""Score the models that val.py is given on a data set's images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.instances import Instances
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.repairs import spelling_key
from utils.errors import InputError
from utils.inference.nms import VAL_MAX_DET, Nms
from utils.inference.options import predict_options
from utils.inference.predictor import Predictor, Timings
from utils.metrics.evaluate import as_in_detect, predict_each, require_scored_labels, validation_nms, validation_result
from utils.metrics.limits import raised_max_det, raised_max_scored
from utils.metrics.pass_fail import pass_fail
from utils.metrics.thresholds import class_thresholds
from utils.metrics.validation_result import ValidationResult, difference
from utils.settings.schema import ValSettings
from utils.settings.values import Goal
from utils.tasks.registry import task_for
from utils.tasks.task import Task


@dataclass(frozen=True)
class ScoredModel:
    predictor: Predictor
    validation: ValidationResult  # in the data's classes
    framing: Framing  # how the images were scaled or tiled
    speed: dict[str, float]  # milliseconds per image: read, network and nms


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
    return ScoredModel(
        predictor, replace(validation, max_det=max_det, detected=detected), options.framing._replace(detail=1), speed
    )


def scoring_task(predictor: Predictor, dataset: Dataset) -> Task:
    """The model's, but keypoints are scored with the data's own sigmas."""
    spec, labelled = predictor.card.task, dataset.keypoints
    if not (spec.keypoints and labelled):
        return predictor.task
    if not labelled.has_points_of(spec.keypoints):
        raise InputError(
            f"{dataset.source}: has {labelled}, but {predictor.path} predicts {spec.keypoints}. "
            "Check --weights and --data."
        )
    return task_for(replace(spec, keypoints=replace(spec.keypoints, sigmas=labelled.sigmas)))


def class_mapping(model_names: Sequence[str], dataset: Dataset) -> NDArray[np.int64]:
    """For each of the model's classes, the data's class of the same name, or -1. Their orders may differ.

    Where the data's classes were renamed, a class of the model that has an old name follows. A class of
    the data that the model has only in another spelling, such as Person for person, is that one.
    """
    model_names = [name if name in dataset.names else dataset.renamed.get(name, name) for name in model_names]
    respelled = {spelling_key(name): name for name in dataset.names if name not in model_names}
    model_names = [name if name in dataset.names else respelled.get(spelling_key(name), name) for name in model_names]
    names_are_ids = list(model_names) == [str(class_id) for class_id in range(len(dataset.names))]
    if names_are_ids and set(model_names).isdisjoint(dataset.names):
        log("The model's classes have no names, so they are taken to be the data's, in the same order.")
        return np.arange(len(model_names))
    unknown = [name for name in dataset.names if name not in model_names]
    if len(unknown) == len(dataset.names):
        raise InputError(
            f"{dataset.source}: none of its classes ({', '.join(unknown[:5])}) is one of the model's "
            f"({', '.join(model_names[:5])}). Classes are matched by name: check --weights and --data, "
            "or give the data the model's names with --rename old=new."
        )
    if unknown:
        warn(f"the model lacks these classes of the data, so their boxes count as missed: {', '.join(unknown)}.")
    return np.array([dataset.names.index(name) if name in dataset.names else -1 for name in model_names])


def json_result(model: ScoredModel, threshold_goal: Goal) -> dict[str, Any]:
    predictor, validation = model.predictor, model.validation
    return {
        "weights": str(predictor.path),
        **predictor.runtime(),
        **validation.metrics,
        "speed": model.speed,
        "thresholds": class_thresholds(validation, threshold_goal),
        "pass_fail": pass_fail(validation),
        "without_fixes": validation.without_fixes,
        "notes": validation.notes,
    }


def best_first(models: Sequence[ScoredModel]) -> list[ScoredModel]:
    return sorted(models, key=lambda model: -model.validation.metrics["map50_95"])


def ranking(models: Sequence[ScoredModel]) -> list[dict[str, Any]]:
    """As --json gives it. Each model is compared with the best."""
    ranked = best_first(models)
    return [
        {
            "rank": rank,
            "weights": str(model.predictor.path),
            **{key: model.validation.metrics[key] for key in ("map50_95", "map50")},
            "without_fixes": model.validation.without_fixes,
            "ms": model.speed["network"] + model.speed["nms"],
            **difference(ranked[0].validation, model.validation, len(models)),
        }
        for rank, model in enumerate(ranked, 1)
    ]
