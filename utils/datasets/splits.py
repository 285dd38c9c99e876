"""Which of a data set's images are trained on, and which are scored."""

import hashlib
import os

from utils.datasets.records import Dataset, Record
from utils.errors import InputError
from utils.logs import log

HELD_OUT_SHARE = 0.2


def training_splits(dataset: Dataset) -> tuple[list[Record], list[Record]]:
    """The images to train on and to validate on."""
    splits = dataset.splits
    train, val = (splits["train"], splits["val"]) if {"train", "val"} <= set(splits) else _hold_out(dataset)
    return _with_boxes(dataset, "train", train), _with_boxes(dataset, "val", val)


def scoring_split(dataset: Dataset, task: str, trained_on_it: bool) -> list[Record]:
    """The images for `val.py --task`. What a run held out stays held out for the weights that it made."""
    splits = dataset.splits
    if trained_on_it and task != "test":
        return training_splits(dataset)[task == "val"]
    if task == "val" and len(splits) == 1:
        log("The data has one split, so all of it is scored.")
        return _with_boxes(dataset, task, *splits.values())
    if task not in splits:
        raise InputError(f"{dataset.source}: has no '{task}' split. Use --task {' or --task '.join(splits)}.")
    return _with_boxes(dataset, task, splits[task])


def _hold_out(dataset: Dataset) -> tuple[list[Record], list[Record]]:
    split = next(name for name in ("train", "val", "test") if name in dataset.splits)
    # By a hash of the name, so that the choice depends on neither the seed nor the folder's place.
    records = sorted(dataset.splits[split], key=lambda each: hashlib.sha256(os.fsencode(each.path.name)).digest())
    labelled = [record for record in records if len(record.classes)]
    background = [record for record in records if not len(record.classes)]
    if len(labelled) < 2:
        raise InputError(f"{dataset.source}: needs 2 images with boxes to train and validate, but has {len(labelled)}.")
    val = labelled[: max(round(len(labelled) * HELD_OUT_SHARE), 1)]
    val += background[: round(len(background) * HELD_OUT_SHARE)]
    log(f"The data lacks separate train and val splits, so {len(val)} of its {len(records)} images are held out.")
    held_out = set(val)
    return [record for record in records if record not in held_out], val


def _with_boxes(dataset: Dataset, split: str, records: list[Record]) -> list[Record]:
    if all(record.crowd.all() for record in records):
        raise InputError(f"{dataset.source}: the '{split}' split has no boxes. Check that its labels are not empty.")
    return records
