"""Load a run's data, and fit it to the weights that the run goes on from: their classes and their training images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from models.transfer import PretrainedWeights
from utils.core.logs import warn
from utils.datasets.load import Edits, as_one_class, load_dataset, report_training_data
from utils.datasets.seen_images import SeenImages, was_trained_on
from utils.datasets.splits import has_train_and_val, recall_images, stored_splits, training_splits
from utils.errors import InputError
from utils.labels.records import Dataset, Record, labelled_only_for, plain_name, with_class_map
from utils.settings.schema import TrainSettings
from utils.settings.subset import subset_of
from utils.settings.values import AUTO_SIZE, tile_side
from utils.storage.checkpoints import Checkpoint
from utils.storage.run_folders import LAST, is_shipped
from utils.training.teacher.keeping import names_with_kept, start_path
from utils.training.teacher.teaching import mixed, taught_images


class RunData(NamedTuple):
    train: list[Record]
    val: list[Record]
    seen: SeenImages
    fingerprint: str
    is_held_out: bool  # whether `val` was taken from data that has no val split
    taught: Sequence[Record] = ()  # model-labelled by --teacher

    @property
    def labelled_classes(self) -> frozenset[int] | None:
        """None for all of the model's."""
        of_sets = {record.labelled_classes for record in (*self.train, *self.val)}
        return None if None in of_sets else frozenset().union(*filter(None, of_sets))

    @property
    def epoch(self) -> list[Record]:
        """The images of one epoch. Beside many taught ones, the labelled ones come several times."""
        return mixed(self.train, self.taught)


def load_data(settings: TrainSettings, resumed: Checkpoint | None, folder: Path | None) -> Dataset:
    """Read the data set, and say what is in it. A resumed run must find the data that it began with."""
    resumed_digest = resumed.fingerprint if resumed else ""
    edits = subset_of(settings, Edits)
    dataset = load_dataset(settings.data, settings.images, settings.strict, resumed_digest, settings.predict, edits)
    if settings.single_cls:
        dataset = as_one_class(dataset)
    flip_pairs = settings.flip_pairs if settings.fliplr else None
    sees_whole_images = settings.imgsz != AUTO_SIZE and not tile_side(settings.tile, settings.imgsz)
    report_training_data(dataset, settings.imgsz if sees_whole_images else None, flip_pairs)
    if resumed is None or folder is None:
        return dataset
    if not was_trained_on(resumed.fingerprint, dataset):
        raise InputError(
            f"{dataset.source}: its images, labels or classes have changed since {folder} began. Restore them, "
            f"or start a new run on them: --weights {folder / LAST}"
        )
    return dataset if settings.keep_classes else with_classes(dataset, resumed.names)


def add_kept_classes(dataset: Dataset, settings: TrainSettings, folder: Path | None) -> Dataset:
    """For --keep-classes. The data does not label them."""
    if not settings.keep_classes:
        return dataset
    splits = {split: labelled_only_for(records, len(dataset.names)) for split, records in dataset.splits.items()}
    return with_classes(replace(dataset, splits=splits), names_with_kept(dataset.names, start_path(settings, folder)))


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The data with the class ids of a checkpoint that was trained on it, which may have classes that it lacks."""
    if tuple(names) == dataset.names:
        return dataset
    if len(names) == len(dataset.names) == 1:  # --single-cls gives its class a name of its own
        return replace(dataset, names=tuple(names))
    ids = {plain_name(name): index for index, name in enumerate(names)}
    missing = [name for name in dataset.names if name not in ids]
    if missing:
        raise InputError(
            f"{dataset.source}: has classes that the run lacks: {', '.join(missing)}. Start a new run with --weights."
        )
    new_ids = np.array([ids[name] for name in dataset.names], np.int64)
    splits = {split: with_class_map(records, new_ids) for split, records in dataset.splits.items()}
    return replace(dataset, names=tuple(names), splits=splits, category_ids=())


def split_for_run(
    dataset: Dataset, holdout: Literal["groups", "names"], resumed: Checkpoint | None, pretrained: PretrainedWeights
) -> RunData:
    if resumed:
        seen = recall_images(resumed.images, resumed.fingerprint, resumed.settings, dataset)
        assert seen, "a run resumes only on its own data"
        train, val = stored_splits(dataset, seen)
    else:
        earlier = _seen_in_pretraining(pretrained, dataset)
        train, val = training_splits(dataset, holdout, avoid=set(earlier.trained_among(dataset.records)))
        seen = SeenImages.of(train, val).after(earlier)
        trained = earlier.trained_among(val)
        if trained:
            warn(
                f"{pretrained.path} was trained on {len(trained):,} of the {len(val):,} val images, such as "
                f"{trained[0].path}. This run's scores will be too high. Make a val split of images that are new to it."
            )
        elif not earlier.complete:
            warn(
                f"{pretrained.path} cannot tell all the images that it was trained on. "
                "If any is among this run's val images, the scores will be too high."
            )
    return RunData(train, val, seen, dataset.fingerprint(), not has_train_and_val(dataset))


def add_taught(
    data: RunData, dataset: Dataset, settings: TrainSettings, device: torch.device, folder: Path | None
) -> RunData:
    """With the images that --teacher labels, if there is one."""
    if not settings.teacher:
        return data
    trained = set(data.train)
    scored = [record for record in dataset.records if record not in trained]
    taught = taught_images(settings, dataset.names, data.train, scored, device, folder)
    return data._replace(taught=taught, seen=data.seen.after(SeenImages.of(taught, [])))


def _seen_in_pretraining(pretrained: PretrainedWeights, dataset: Dataset) -> SeenImages:
    nothing = SeenImages.of([], [])
    checkpoint = pretrained.checkpoint
    if checkpoint is None or pretrained.path is None or not checkpoint.fingerprint:  # from scratch, or others' weights
        return nothing
    seen = recall_images(checkpoint.images, checkpoint.fingerprint, checkpoint.settings, dataset)
    return seen or replace(nothing, complete=is_shipped(pretrained.path))
