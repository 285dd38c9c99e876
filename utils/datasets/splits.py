"""Which of a data set's images are trained on, and which are scored."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from utils.core.logs import log, quiet, warn
from utils.datasets.duplicates import Groups, join_alike
from utils.datasets.seen_images import SeenImages, was_trained_on
from utils.datasets.thumbnails import MAX_DECODED, thumbnails_of
from utils.errors import InputError
from utils.labels.records import SPLITS, Dataset, Record
from utils.storage.pretrained import shipped_weights

HELD_OUT_SHARE = 0.2


class Quota(NamedTuple):
    """How many images to hold out."""

    labelled: int
    background: int


def has_train_and_val(dataset: Dataset) -> bool:
    return {"train", "val"} <= set(dataset.splits)


def holdout_pool(dataset: Dataset) -> list[Record]:
    """The images that training divides, where the data lacks separate train and val splits."""
    split = next(name for name in SPLITS if name in dataset.splits)
    # By a hash of the name, so that the choice depends on neither the seed nor the folder's place.
    return sorted(dataset.splits[split], key=lambda record: hashlib.sha256(os.fsencode(record.path.name)).digest())


def training_splits(
    dataset: Dataset, holdout: str = "groups", avoid: Collection[Record] = ()
) -> tuple[list[Record], list[Record]]:
    """The images to train on and to validate on.

    `holdout` is the setting. The images in `avoid` are held out only if too few others are left.
    """
    if has_train_and_val(dataset):
        train, val = dataset.splits["train"], dataset.splits["val"]
    else:
        train, val = _hold_out(dataset, holdout, avoid)
    return require_boxes(dataset, "train", train), require_boxes(dataset, "val", val)


def stored_splits(dataset: Dataset, seen: SeenImages) -> tuple[list[Record], list[Record]]:
    """The splits that a run made of this same data."""
    if has_train_and_val(dataset):
        return training_splits(dataset)
    pool = holdout_pool(dataset)
    val = seen.held_out_among(pool, trust_names=True)
    return _without(pool, val), val


def recall_images(
    arrays: Mapping[str, Any], fingerprint: str, settings: Mapping[str, Any], dataset: Dataset
) -> SeenImages | None:
    """What some weights have seen, or None if they cannot tell. `arrays` is a checkpoint's `images`.

    Exports and older checkpoints have no such arrays. Their split can be worked out again, from unchanged data only.
    """
    same_data = was_trained_on(fingerprint, dataset)
    if arrays:
        stored = SeenImages.from_arrays(arrays)
        if not same_data:
            return stored
        # In the same data, names identify the files that have been saved again.
        return SeenImages.of(*stored_splits(dataset, stored)).after(stored)
    if not same_data:
        return None
    with quiet(True):
        seen = SeenImages.of(*training_splits(dataset, settings.get("holdout", "names")))  # format 1 went by names
    if settings.get("split_digest") not in (None, seen.split_digest()):
        return None
    return replace(seen, complete=settings.get("val_is_unseen", not _started_from_a_run(settings)))


def _started_from_a_run(settings: Mapping[str, Any]) -> bool:
    """Whether `weights` named a checkpoint of ours or a run's folder, as opposed to published weights."""
    weights = Path(settings.get("weights") or "")
    if shipped_weights(weights.name):
        return False
    is_folder = weights.is_absolute() and not weights.suffix
    return is_folder or weights.suffix == ".safetensors" or weights.stem in ("best", "last")


def scoring_split(dataset: Dataset, task: str, trained_on_it: bool, holdout: str = "groups") -> list[Record]:
    """The images for `val.py --task`. What a run held out stays held out for the weights that it made."""
    splits = dataset.splits
    if trained_on_it and task != "test":
        train, val = training_splits(dataset, holdout)
        return val if task == "val" else train
    if task == "val" and len(splits) == 1:
        log("The data has one split, so all of it is scored.")
        return require_boxes(dataset, task, *splits.values())
    if task not in splits:
        raise InputError(f"{dataset.source}: has no '{task}' split. Use --task {' or --task '.join(splits)}.")
    return require_boxes(dataset, task, splits[task])


def _hold_out(dataset: Dataset, holdout: str, avoid: Collection[Record]) -> tuple[list[Record], list[Record]]:
    records = holdout_pool(dataset)
    labelled = _labelled_count(records)
    if labelled < 2:
        raise InputError(f"{dataset.source}: needs 2 images with boxes to train and validate, but has {labelled}.")
    quota = Quota(max(round(labelled * HELD_OUT_SHARE), 1), round((len(records) - labelled) * HELD_OUT_SHARE))
    singles = [[record] for record in records]
    groups = _near_duplicate_groups(dataset, records) if holdout == "groups" else singles
    val = _take_unseen(groups, quota, avoid)
    if not _is_enough(val, quota):
        warn("most images look alike, so val will have near-duplicates of train, and score too high. Make a val split.")
        groups = singles
        val = _take_unseen(singles, quota, avoid)

    message = (
        f"The data lacks separate train and val splits, so {len(val):,} of its {len(records):,} images are held out."
    )
    grouped = sum(len(group) for group in groups if len(group) > 1)
    if grouped:
        message += f" The {grouped:,} images that have near-duplicates stay on one side with them."
    log(message)
    return _without(records, val), val


def _near_duplicate_groups(dataset: Dataset, records: Sequence[Record]) -> list[list[Record]]:
    """In the order of their first members."""
    groups = Groups(len(records))
    groups.join_equal(record.content for record in records)
    # Roboflow names the augmented copies of one photo a_jpg.rf.<hash>.jpg.
    groups.join_equal(record.path.name.rpartition(".rf.")[0] or None for record in records)
    if len(records) > MAX_DECODED:
        log(f"With over {MAX_DECODED:,} images, their pixels are not compared: only copies are kept together.")
    else:
        join_alike(groups, thumbnails_of(dataset.source, records).pixels)
    members: dict[int, list[Record]] = {}
    for index, record in enumerate(records):
        members.setdefault(groups.first(index), []).append(record)
    return list(members.values())


def _take_unseen(groups: Sequence[Sequence[Record]], quota: Quota, avoid: Collection[Record]) -> list[Record]:
    """From the groups with no image in `avoid`, if they give enough, and else from all."""
    unseen = _take([group for group in groups if not any(record in avoid for record in group)], quota)
    return unseen if _is_enough(unseen, quota) else _take(groups, quota)


def _take(groups: Sequence[Sequence[Record]], quota: Quota) -> list[Record]:
    """The first groups that fit into the quota."""
    labelled: list[Record] = []
    background: list[Record] = []
    for group in groups:
        labelled_members = [record for record in group if len(record.labels)]
        if labelled_members:
            fits = len(labelled) + len(labelled_members) <= quota.labelled
        else:
            fits = len(background) + len(group) <= quota.background
        if fits:
            labelled += labelled_members
            background += [record for record in group if not len(record.labels)]
    return labelled + background


def _is_enough(val: Sequence[Record], quota: Quota) -> bool:
    return _labelled_count(val) >= quota.labelled / 2


def _labelled_count(records: Sequence[Record]) -> int:
    return len([record for record in records if len(record.labels)])


def _without(records: Sequence[Record], excluded: Sequence[Record]) -> list[Record]:
    excluded_set = set(excluded)
    return [record for record in records if record not in excluded_set]


def require_boxes(dataset: Dataset, split: str, records: list[Record]) -> list[Record]:
    """Returns `records`, unless none of them has a label that is scored."""
    if all(record.labels.crowd.all() for record in records):
        raise InputError(f"{dataset.source}: the '{split}' split has no boxes. Check that its labels are not empty.")
    return records
