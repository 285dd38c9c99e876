"""Run a back end over labelled images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.datasets.records import Dataset, Record
from utils.errors import InputError
from utils.inference.card import Card
from utils.inference.detections import Detections
from utils.inference.nms import Nms
from utils.inference.open_model import OpenModel
from utils.inference.predict import same_size_batches
from utils.logs import progress_bar, warn
from utils.metrics.matching import MAX_PER_CLASS, match
from utils.metrics.review import Review
from utils.settings import DataSettings, Scoring, ValSettings


def validation_nms(settings: ValSettings) -> Nms:
    one = settings.single_cls
    return Nms(settings.conf_thres, settings.iou_thres, settings.max_det, multi_label=not one, agnostic=one)


def training_nms(scoring: Scoring) -> Nms:
    return Nms(scoring.conf_thres, scoring.iou_thres, scoring.max_det, multi_label=True)


def card_dataset(card: Card, settings: DataSettings, weights: Path) -> Dataset:
    """The data set that the settings name, or else the one that the model was trained on."""
    own = {} if settings.data else card.settings
    if not (settings.data or "data" in own):
        raise InputError(f"{weights}: does not say what it was trained on. Name a data set with --data.")
    return load_dataset(own.get("data", settings.data), settings.images or own.get("images", ()), settings.strict)


def class_mapping(model_names: Sequence[str], dataset: Dataset) -> NDArray[np.int64]:
    """For each of the model's classes, the data's class of the same name, or -1. Their orders may differ."""
    if tuple(model_names) == tuple(map(str, range(len(dataset.names)))) and not set(model_names) & set(dataset.names):
        warn("the model's classes have no names, so they are taken to be the data's, in the same order.")
        return np.arange(len(model_names))
    unknown = [name for name in dataset.names if name not in model_names]
    if len(unknown) == len(dataset.names):
        raise InputError(
            f"{dataset.source}: none of its classes ({', '.join(unknown[:5])}) is one of the model's "
            f"({', '.join(model_names[:5])}). Classes are matched by name: check --weights and --data."
        )
    if unknown:
        warn(f"the model lacks these classes of the data, so their boxes count as missed: {', '.join(unknown)}.")
    return np.array([dataset.names.index(name) if name in dataset.names else -1 for name in model_names])


def predict_records(
    model: OpenModel, records: Sequence[Record], cache: ImageCache, nms: Nms, batch_size: int
) -> list[Detections]:
    """In the order of the records."""
    sizes = [cache.size(record) for record in records]
    found: dict[int, Detections] = {}
    batches = same_size_batches(sizes, model.backend.card, 1 if model.framing.tile else batch_size)
    for indices in progress_bar(batches, desc="Validating"):
        batch = [records[index] for index in indices]
        images = list(cache.get_many(batch))
        found |= dict(zip(indices, model.detect(images, [record.size for record in batch], nms), strict=True))
    return [found[index] for index in range(len(records))]


def review_of(
    names: Sequence[str], records: Sequence[Record], found: Sequence[Detections], max_scored: int = MAX_PER_CLASS
) -> Review:
    return Review(names, records, found, [match(*pair, max_scored) for pair in zip(found, records, strict=True)])
