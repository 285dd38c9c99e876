"""Fit the data to the weights that a run goes on from: their classes, and the images that they have seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from models.transfer import Start
from utils.core.logs import warn
from utils.datasets.seen_images import SeenImages
from utils.datasets.splits import has_train_and_val, recall_images, stored_splits, training_splits
from utils.errors import InputError
from utils.labels.records import Dataset, Record, plain_name
from utils.settings.schema import TrainSettings
from utils.storage.checkpoints import Checkpoint
from utils.storage.run_folders import is_shipped


class RunData(NamedTuple):
    train: list[Record]
    val: list[Record]
    seen: SeenImages
    fingerprint: str
    is_held_out: bool  # whether `val` was taken from data that has no val split


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The data with the class ids of a checkpoint that was trained on it, which may have classes that it lacks."""
    if tuple(names) == dataset.names:
        return dataset
    if len(names) == len(dataset.names) == 1:  # --single-cls gives its class a name of its own
        return replace(dataset, names=tuple(names))
    ids = {plain_name(name): index for index, name in enumerate(names)}
    if missing := [name for name in dataset.names if name not in ids]:
        raise InputError(
            f"{dataset.source}: has classes that the run lacks: {', '.join(missing)}. Start a new run with --weights."
        )
    new_ids = np.array([ids[name] for name in dataset.names], np.int64)
    splits = {
        split: [record.with_class_map(new_ids) for record in records] for split, records in dataset.splits.items()
    }
    return replace(dataset, names=tuple(names), splits=splits, category_ids=())


def split_for_run(dataset: Dataset, settings: TrainSettings, resumed: Checkpoint | None, start: Start) -> RunData:
    if resumed:
        seen = recall_images(resumed.images, resumed.fingerprint, resumed.settings, dataset)
        assert seen, "a run resumes only on its own data"
        train, val = stored_splits(dataset, seen)
    else:
        earlier = _seen_by_start(start, dataset)
        train, val = training_splits(dataset, settings.holdout, avoid=set(earlier.trained_among(dataset.records)))
        seen = SeenImages.of(train, val).after(earlier)
        if trained := earlier.trained_among(val):
            warn(
                f"{start.path} was trained on {len(trained):,} of the {len(val):,} val images, such as "
                f"{trained[0].path}. This run's scores will be too high. Make a val split of images that are new to it."
            )
        elif not earlier.complete:
            warn(
                f"{start.path} cannot tell all the images that it was trained on. "
                "If any is among this run's val images, the scores will be too high."
            )
    return RunData(train, val, seen, dataset.fingerprint(), not has_train_and_val(dataset))


def _seen_by_start(start: Start, dataset: Dataset) -> SeenImages:
    nothing = SeenImages.of([], [])
    checkpoint = start.checkpoint
    if checkpoint is None or start.path is None or not checkpoint.fingerprint:  # from scratch, or others' weights
        return nothing
    seen = recall_images(checkpoint.images, checkpoint.fingerprint, checkpoint.settings, dataset)
    return seen or replace(nothing, complete=is_shipped(start.path))
