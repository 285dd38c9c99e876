"""Load a run's data, and fit it to the weights that the run goes on from: their classes and their training images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from models.transfer import PretrainedWeights
from utils.core.geometry.task_spec import TaskSpec
from utils.core.logs import log, warn
from utils.datasets.labels.records import Dataset, Record, labelled_only_for, plain_name, with_class_map
from utils.datasets.load import Edits, as_one_class, load_dataset, report_training_data
from utils.datasets.seen_images import SeenImages, files_hash
from utils.datasets.splits import (
    NOTHING_SEEN,
    choose_split,
    has_train_and_val,
    holdout_pool,
    recall_images,
    seen_before,
    stored_splits,
)
from utils.errors import InputError
from utils.metrics.evaluate import require_scored_labels
from utils.settings.training import Request
from utils.settings.values import tile_side
from utils.storage.checkpoints import Checkpoint
from utils.storage.run_folders import LAST
from utils.tasks.registry import task_for
from utils.training.parallel.placement import Placement
from utils.training.teacher.keeping import names_with_kept, start_path
from utils.training.teacher.stored_labels import Journal
from utils.training.teacher.teaching import mixed, seen_by_teacher, taught_images


class RunData(NamedTuple):
    train: list[Record]
    val: list[Record]
    seen: SeenImages
    fingerprint: str
    is_held_out: bool  # whether `val` was taken from data that has no val split
    taught: Sequence[Record] = ()  # model-labelled by --teacher
    notes: Sequence[str] = ()  # what was done about leaks, for the closing line and the report
    leaks_left_out: int = 0  # of training

    @property
    def labelled_classes(self) -> frozenset[int] | None:
        """None for all of the model's."""
        of_sets = {record.labelled_classes for record in (*self.train, *self.val)}
        return None if None in of_sets else frozenset().union(*filter(None, of_sets))

    @property
    def epoch(self) -> list[Record]:
        """The images of one epoch. Beside many taught ones, the labelled ones come several times."""
        return mixed(self.train, self.taught)


def load_data(request: Request, task: str, resumed: Checkpoint | None, folder: Path | None) -> Dataset:
    """Read the data set, and say what is in it. A resumed run must find the data that it began with."""
    resumed_digest = resumed.fingerprint if resumed else ""
    edits = Edits.of(request)
    dataset = load_dataset(request.data, request.images, request.strict, resumed_digest, task, edits)
    if request.single_cls:
        dataset = as_one_class(dataset)
    imgsz = request.imgsz if isinstance(request.imgsz, int) else None
    report_training_data(dataset, None if imgsz and tile_side(request.tile, imgsz) else imgsz)
    if resumed is None or folder is None:
        return dataset
    if not resumed.images:  # a run of the first release, which read some data otherwise
        _warn_of_difference(resumed, dataset)
    elif change := _change_since(resumed, dataset):
        raise InputError(
            f"{change} changed since {folder} began. Restore the data, "
            f"or start a new run on it: --weights {folder / LAST}"
        )
    return dataset if request.keep_classes else with_classes(dataset, resumed.names)


def _warn_of_difference(resumed: Checkpoint, dataset: Dataset) -> None:
    if resumed.fingerprint == dataset.digest:
        return
    gone = ", ".join(name for name in resumed.names if plain_name(name) not in dataset.names)
    what = f"lacks the run's classes {gone}" if gone else "has other images or labels than the run had"
    warn(
        f"{dataset.source}: {what}. It has changed, or the first release read it otherwise. "
        "The run goes on with the data as it is listed above."
    )


def _change_since(resumed: Checkpoint, dataset: Dataset) -> str | None:
    """The start of a sentence that names what has changed."""
    if resumed.fingerprint != dataset.digest:
        return f"{dataset.source}: its images, labels or classes have"
    seen, pool = SeenImages.from_arrays(resumed.images), holdout_pool(dataset)
    if replaced := seen.unknown_among(pool):
        return f"{replaced[0].path}: this image has"
    return f"{dataset.source}: its images have" if seen.files and seen.files != files_hash(pool) else None


def add_kept_classes(dataset: Dataset, request: Request, start: str, folder: Path | None) -> Dataset:
    """For --keep-classes. The data does not label them."""
    if not request.keep_classes:
        return dataset
    splits = {split: labelled_only_for(records, len(dataset.names)) for split, records in dataset.splits.items()}
    names = names_with_kept(dataset.names, start_path(start, request.cfg, folder))
    return with_classes(replace(dataset, splits=splits), names)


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
    dataset: Dataset, request: Request, task: TaskSpec, resumed: Checkpoint | None, pretrained: PretrainedWeights
) -> RunData:
    if resumed:
        seen = recall_images(resumed.images, dataset.digest, resumed.settings, dataset)
        assert seen, "a run resumes only on its own data"
    else:
        seen = choose_split(dataset, _seen_in_pretraining(pretrained, dataset).after(seen_by_teacher(request, dataset)))
    seen = replace(seen, files=files_hash(holdout_pool(dataset)))
    train, val = stored_splits(dataset, seen)
    require_scored_labels(val, task_for(task))
    is_held_out = not (has_train_and_val(dataset) and set(val) <= set(dataset.splits["val"]))
    if not has_train_and_val(dataset):
        log(
            f"The data lacks separate train and val splits, so {len(val):,} of its {len(holdout_pool(dataset)):,} "
            "images are held out. Look-alikes stay on one side."
        )
    data = RunData(train, val, seen, dataset.digest, is_held_out)
    return _with_notes(data, dataset, request)


def _with_notes(data: RunData, dataset: Dataset, request: Request) -> RunData:
    """They follow from the split alone, so a resumed run has the same."""
    used = {*data.train, *data.val}
    left_out = [record for record in holdout_pool(dataset) if record not in used]
    given_val = set() if data.is_held_out else set(dataset.splits["val"])
    leaks = [record for record in left_out if record not in given_val]
    unscored = [record for record in left_out if record in given_val]
    notes, doubts = [], []
    if data.is_held_out and has_train_and_val(dataset):
        notes.append(
            f"Nearly all training images repeat val images, so both were split anew: {len(data.val):,} are held out."
        )
    if leaks:
        notes.append(
            f"{len(leaks):,} training images are left out, as copies or look-alikes of val or test images, "
            f"such as {leaks[0].path}."
        )
    if unscored:
        notes.append(
            f"{len(unscored):,} val images are not scored, as the starting weights or the teacher were trained on "
            f"them, such as {unscored[0].path}."
        )
    if trained := data.seen.trained_among(data.val):
        doubts.append(
            f"The scores are too high: the model, its start or its teacher was trained on {len(trained):,} of the "
            f"{len(data.val):,} val images or on look-alikes, such as {trained[0].path}. Add val images that are new."
        )
    elif not data.seen.complete:
        doubts.append(
            f"{' or '.join(filter(None, (request.weights, request.teacher)))} cannot tell all the images that it was "
            "trained on. If any is among this run's val images, the scores are too high."
        )
    for note in notes:
        log(note)
    for doubt in doubts:
        warn(doubt)
    return data._replace(notes=(*notes, *doubts), leaks_left_out=len(leaks))


def add_taught(data: RunData, dataset: Dataset, request: Request, placement: Placement, journal: Journal) -> RunData:
    """With the images that --teacher labels, if there is one."""
    if not request.teacher:
        return data
    scored = [*data.val, *dataset.splits.get("test", [])]
    is_scored = set(scored)
    labelled = [record for record in dataset.records if record not in is_scored]
    taught = taught_images(request, dataset.names, labelled, scored, placement, journal)
    return data._replace(taught=taught, seen=data.seen.after(SeenImages.of(taught, [])))


def _seen_in_pretraining(pretrained: PretrainedWeights, dataset: Dataset) -> SeenImages:
    checkpoint = pretrained.checkpoint
    if checkpoint is None or pretrained.path is None:
        return NOTHING_SEEN
    return seen_before(pretrained.path, checkpoint.images, checkpoint.fingerprint, checkpoint.settings, dataset)
