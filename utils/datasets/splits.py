"""Which of a data set's images are trained on, and which are scored."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from utils.core.images import Pixels
from utils.core.logs import log
from utils.datasets.duplicates import copy_groups, grouped, joined
from utils.datasets.earlier_splits import earlier_groups
from utils.datasets.labels.records import SPLITS, Dataset, Record
from utils.datasets.look_alikes import alike_pairs, frame_of, leaks_among, may_follow
from utils.datasets.seen_images import SeenImages
from utils.datasets.thumbnails import thumbnails_of
from utils.errors import InputError
from utils.storage.run_folders import is_shipped

HELD_OUT_SHARE = 0.2
MIN_CLEAN_SHARE = 0.2  # of the training images. With fewer that are no leaks, the data's own split is given up.
ENOUGH_UNSEEN = 10  # labelled images
NOTHING_SEEN = SeenImages.of([], [])


class Quota(NamedTuple):
    """How many images to hold out."""

    labelled: int
    background: int


def has_train_and_val(dataset: Dataset) -> bool:
    return {"train", "val"} <= set(dataset.splits)


def holdout_pool(dataset: Dataset) -> list[Record]:
    """The images that a run divides between training and validation."""
    if has_train_and_val(dataset):
        return [*dataset.splits["train"], *dataset.splits["val"]]
    return _shuffled(next(dataset.splits[name] for name in SPLITS if name in dataset.splits))


def choose_split(dataset: Dataset, earlier: SeenImages = NOTHING_SEEN) -> SeenImages:
    """A split with no leak, as far as the data allows one. The starting weights and the teacher have seen `earlier`."""
    pool = holdout_pool(dataset)
    pixels, _ = thumbnails_of(dataset.source, dataset.records)
    thumbnails = dict(zip(dataset.records, pixels, strict=True))
    learnt = set(earlier.trained_among(pool))
    in_pool = set(pool)
    test = [record for record in dataset.splits.get("test", []) if record not in in_pool]

    def held_out() -> tuple[list[Record], list[Record], list[tuple[Record, Record]]]:
        val = _hold_out(dataset, _groups(_shuffled(pool), thumbnails), learnt)
        val = unseen_if_enough(val, learnt)
        train = _without(pool, val)
        return train, val, _leaks(train, [*val, *test], thumbnails)

    if has_train_and_val(dataset):
        train, val = (require_boxes(dataset, split, dataset.splits[split]) for split in ("train", "val"))
        leaks = _leaks(train, [*val, *test], thumbnails)
        if not _can_spare(train, leaks) and _can_spare((anew := held_out())[0], anew[2]):
            train, val, leaks = anew
    else:
        train, val, leaks = held_out()
    if not _can_spare(train, leaks):
        return SeenImages.of([*train, *(scored for _, scored in leaks)], val).after(earlier)

    # To have learnt a look-alike of an image is to have seen it.
    learnt_by_proxy = [scored for leak, scored in leaks if leak in learnt]
    unseen = unseen_if_enough(val, learnt.union(learnt_by_proxy))
    left_out = [*(leak for leak, _ in leaks), *_without(val, unseen)]
    return SeenImages.of([*_without(train, left_out), *learnt_by_proxy], unseen, left_out).after(earlier)


def stored_splits(dataset: Dataset, seen: SeenImages) -> tuple[list[Record], list[Record]]:
    """The splits that a run made of this same data."""
    pool = holdout_pool(dataset)
    val_first = list(dict.fromkeys([*dataset.splits["val"], *pool])) if has_train_and_val(dataset) else pool
    val = seen.held_out_among(val_first, trust_names=True)
    left_out = set(seen.left_out.tolist())
    train = [record for record in _without(pool, val) if record.content not in left_out]
    return require_boxes(dataset, "train", train), require_boxes(dataset, "val", val)


def unseen_if_enough(records: list[Record], seen: Collection[Record]) -> list[Record]:
    """A score of very few images says less than one that is known to be too high."""
    unseen = _without(records, seen)
    return unseen if _labelled_count(unseen) >= min(ENOUGH_UNSEEN, max(_labelled_count(records) / 2, 1)) else records


def recall_images(
    arrays: Mapping[str, Any], fingerprint: str, settings: Mapping[str, Any], dataset: Dataset
) -> SeenImages | None:
    """What some weights have seen, or None if they cannot tell. `arrays` is a checkpoint's `images`.

    Older files have no such arrays. Their split can be worked out again, from unchanged data only.
    """
    same_data = fingerprint == dataset.digest
    if arrays:
        stored = SeenImages.from_arrays(arrays)
        if not same_data:
            return stored
        # In the same data, names identify the files that have been saved again.
        return replace(SeenImages.of(*stored_splits(dataset, stored)).after(stored), left_out=stored.left_out)
    if not same_data:
        return None
    seen = SeenImages.of(*_earlier_splits(dataset))
    if settings.get("split_digest") not in (None, seen.split_digest()):
        return None
    return replace(seen, complete=settings.get("val_is_unseen", not settings.get("weights")))


def seen_before(
    path: Path, arrays: Mapping[str, Any], fingerprint: str, settings: Mapping[str, Any], dataset: Dataset
) -> SeenImages:
    """As `recall_images`, for the weights at `path` that a run learns from."""
    if not fingerprint:  # others' weights
        return NOTHING_SEEN
    return recall_images(arrays, fingerprint, settings, dataset) or replace(NOTHING_SEEN, complete=is_shipped(path))


def _earlier_splits(dataset: Dataset) -> tuple[list[Record], list[Record]]:
    if has_train_and_val(dataset):
        return dataset.splits["train"], dataset.splits["val"]
    pool = holdout_pool(dataset)
    quota = _quota(dataset, pool)
    val = _take(earlier_groups(dataset.source, pool), quota)
    if not _is_enough(val, quota):
        val = _take([[record] for record in pool], quota)
    return _without(pool, val), val


def scoring_split(dataset: Dataset, task: str) -> list[Record]:
    """The data's own images for `val.py --task`."""
    splits = dataset.splits
    if task == "val" and len(splits) == 1:
        log("The data has one split, so all of it is scored.")
        return require_boxes(dataset, task, *splits.values())
    if task not in splits:
        raise InputError(f"{dataset.source}: has no '{task}' split. Use --task {' or --task '.join(splits)}.")
    return require_boxes(dataset, task, splits[task])


def _shuffled(records: Sequence[Record]) -> list[Record]:
    """By a hash of the name, so that the choice depends on neither the seed nor the folder's place."""
    return sorted(records, key=lambda record: hashlib.sha256(os.fsencode(record.path.name)).digest())


def _leaks(
    train: Sequence[Record], scored: Sequence[Record], thumbnails: Mapping[Record, Pixels]
) -> list[tuple[Record, Record]]:
    """Pairs of a training image and a scored one that it repeats."""
    records = [*train, *scored]
    pixels = np.stack([thumbnails[record] for record in records])
    pairs = leaks_among(records, pixels, range(len(train)), range(len(train), len(records)))
    return [(records[first], records[second]) for first, second in pairs]


def _can_spare(train: Sequence[Record], leaks: Sequence[tuple[Record, Record]]) -> bool:
    clean = _without(train, [leak for leak, _ in leaks])
    return _labelled_count(clean) >= max(MIN_CLEAN_SHARE * _labelled_count(train), 1)


def _groups(records: Sequence[Record], thumbnails: Mapping[Record, Pixels]) -> list[list[Record]]:
    """Copies, look-alikes and runs of a video's frames."""
    everything = range(len(records))
    pixels = np.stack([thumbnails[record] for record in records])
    pairs = alike_pairs(records, pixels, everything, everything)
    for first, second in pairwise(sorted(everything, key=lambda index: _frame_order(records[index]))):
        if may_follow(records[first], records[second], pixels[[first, second]]):
            pairs.append((first, second))
    return grouped(records, joined(copy_groups(records), pairs))


def _frame_order(record: Record) -> tuple[Path, tuple[str, int]]:
    return record.path.parent, frame_of(record)


def _quota(dataset: Dataset, records: Sequence[Record]) -> Quota:
    labelled = _labelled_count(records)
    if labelled < 2:
        raise InputError(f"{dataset.source}: needs 2 images with boxes to train and validate, but has {labelled}.")
    return Quota(max(round(labelled * HELD_OUT_SHARE), 1), round((len(records) - labelled) * HELD_OUT_SHARE))


def _hold_out(dataset: Dataset, groups: Sequence[Sequence[Record]], avoid: Collection[Record]) -> list[Record]:
    """Whole groups if they give enough, and else the last frames of long ones too."""
    quota = _quota(dataset, [record for group in groups for record in group])
    val = _take([group for group in groups if not any(record in avoid for record in group)], quota)
    if not _is_enough(val, quota):
        val = _take(groups, quota)
    if _is_enough(val, quota):
        return val
    taken = set(val)
    long_groups = [sorted(group, key=_frame_order) for group in groups if group[0] not in taken]
    long_groups = [group for group in long_groups if _labelled_count(group)]
    share = (quota.labelled - _labelled_count(val)) / sum(map(_labelled_count, long_groups))
    for group in long_groups:
        labelled = [index for index, record in enumerate(group) if len(record.labels)]
        val += group[labelled[-max(round(share * len(labelled)), 1)] :]
    return val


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


def _without(records: Sequence[Record], excluded: Collection[Record]) -> list[Record]:
    excluded_set = set(excluded)
    return [record for record in records if record not in excluded_set]


def require_boxes(dataset: Dataset, split: str, records: list[Record]) -> list[Record]:
    """Returns `records`, unless none of them has a label that is scored."""
    if all(record.labels.crowd.all() for record in records):
        raise InputError(f"{dataset.source}: the '{split}' split has no boxes. Check that its labels are not empty.")
    return records
