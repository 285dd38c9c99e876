"""Repairs that only a whole data set can decide. Each changes the fingerprint."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.files import FileError, Place
from utils.core.geometry.boxes import clip_boxes
from utils.core.images import read_image
from utils.core.instances import Instances
from utils.datasets.edits.renaming import with_new_names
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, Record

BACKGROUND_SHARE = 0.1  # of the images. Where more have no label file, the labelling is not finished.
MISSING_GREY = 128  # what a JPEG decoder fills in
UNLABELLED = "If they show no object, add --complete-labels."


def repaired(datasets: Sequence[Dataset], complete_labels: bool) -> list[Dataset]:
    """For sets that are about to merge, or for one."""
    for repair in (_with_splits_as_named, _with_crowds_as_objects, _without_lost_objects):
        datasets = list(map(repair, datasets))
    if not complete_labels:
        datasets = _without_sets_of_photos([_without_unlabelled(dataset) for dataset in datasets])
    return list(datasets)


def spelling_key(name: str) -> str:
    """The same for 'Hard hat' and 'hard_hat', but not for 'a' and 'A', or for '1-2' and '12'."""
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])", "", name.casefold()) if len(name) > 1 else name


def _with_splits_as_named(dataset: Dataset) -> Dataset:
    """By the label file too, since two files may list one image."""
    new_splits = {"held_out_split": "test", "unknown_split": None}
    noted = [problem for problem in dataset.problems if problem.kind in new_splits]
    targets = {(Path(problem.image), problem.place.file): new_splits[problem.kind] for problem in noted}
    moves = {}
    for record in dataset.splits["train"] if targets else ():
        key = record.path, record.labels.source_file[0] if len(record.labels) else str(record.path)
        if key in targets:
            moves[record] = targets[key]
    return _moved(dataset, moves)


def _without_unlabelled(dataset: Dataset) -> Dataset:
    """Images with no label file: a few are background. One with labels in another format never is."""
    missing = {Path(problem.image) for problem in dataset.problems if problem.kind == "missing_label"}
    if not missing:
        return dataset
    left_out = {Path(problem.image) for problem in dataset.problems if problem.kind == "other_labels"} & missing
    left_out |= missing - {record.path for record in dataset.records}  # with their split
    train_and_val = [*dataset.splits.get("train", ()), *dataset.splits.get("val", ())]
    for records in (train_and_val, *dataset.splits.values()):
        lacking = [record.path for record in records if record.path in missing]
        if len(lacking) > max(1, BACKGROUND_SHARE * len(records)) or len(lacking) == len(records):
            left_out.update(lacking)
    problems = [
        problem._replace(kind="no_label_file", detail=f"images with no label file are left out. {UNLABELLED}")
        if problem.kind == "missing_label" and Path(problem.image) in left_out
        else problem
        for problem in dataset.problems
    ]
    moves = {record: None for record in dataset.records if record.path in left_out}
    return _moved(replace(dataset, problems=problems), moves)


def _without_sets_of_photos(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Folders of images with no labels, beside labelled sets: a few images are background."""
    total = sum(len(dataset.records) for dataset in datasets)
    photos = sum(len(dataset.records) for dataset in datasets if not dataset.names)
    if photos == total or photos <= max(1, BACKGROUND_SHARE * total):
        return list(datasets)

    def emptied(dataset: Dataset) -> Dataset:
        detail = f"its images have no labels, and are left out. {UNLABELLED} If other labels name them, use --images."
        problems = [problem for problem in dataset.problems if problem.kind != "no_labels"]
        problems.append(Problem("no_label_file", Place(str(dataset.source)), detail))
        return _moved(replace(dataset, problems=problems), dict.fromkeys(dataset.records))

    return [dataset if dataset.names else emptied(dataset) for dataset in datasets]


def _moved(dataset: Dataset, moves: Mapping[Record, str | None]) -> Dataset:
    """`moves` has some records' new splits, or None to leave them out."""
    if not moves:
        return dataset
    splits = defaultdict(list)
    for split, records in dataset.splits.items():
        for record in records:
            if target := moves.get(record, split):
                splits[target].append(record)
    changes = [f"{record.path.name} to {target}" for record, target in moves.items()]
    return replace(dataset, splits=dict(splits)).edited(changes)


def _with_crowds_as_objects(dataset: Dataset) -> Dataset:
    """CVAT's COCO export marks every mask as a crowd. A real crowd is of a class that also has single objects."""
    note = next((problem for problem in dataset.problems if problem.kind == "crowds"), None)
    if note is None or "coco" not in dataset.format or not dataset.records:  # with no note, the YAML has decided
        return dataset
    labels = Instances.concatenate([record.labels for record in dataset.records])
    only_crowds = np.setdiff1d(labels.classes[labels.crowd], labels.classes[~labels.crowd]).tolist()
    class_ids = [index for index in only_crowds if not re.search("(?i)ignore|don.?t.?care", dataset.names[index])]
    if not class_ids:
        return dataset

    def as_objects(record: Record) -> Record:
        crowd = record.labels.crowd & ~np.isin(record.labels.classes, class_ids)
        return replace(record, labels=record.labels.with_columns(crowd=crowd))

    splits = {split: list(map(as_objects, records)) for split, records in dataset.splits.items()}
    problems = [problem for problem in dataset.problems if problem is not note]
    for index in class_ids:
        detail = f"every '{dataset.names[index]}' is marked as a crowd, as CVAT marks masks. They are taken as objects."
        problems.append(Problem("crowds_as_objects", note.place, detail))
    if remaining := np.count_nonzero(labels.crowd & ~np.isin(labels.classes, class_ids)):
        problems.append(note._replace(detail=f"{remaining:,} of {note.detail.partition(' of ')[2]}"))
    return replace(dataset, splits=splits, problems=problems).edited([f"crowds of {class_ids}"])


def _without_lost_objects(dataset: Dataset) -> Dataset:
    """The labels of objects that lie mostly in the missing part of a JPEG that is cut off."""
    paths = {Path(problem.image) for problem in dataset.problems if problem.kind == "truncated_image"}
    kept = {}
    for record in dataset.records if paths else ():
        if record.path in paths:
            with suppress(FileError):  # it is named when the images are decoded
                is_grey = (read_image(record.path) == MISSING_GREY).all(axis=2)
                boxes = clip_boxes(record.labels.boxes_xyxy, record.size).astype(int)
                is_lost = np.array([is_grey[y1 : y2 + 1, x1 : x2 + 1].mean() > 0.5 for x1, y1, x2, y2 in boxes], bool)
                if is_lost.any():
                    kept[record] = replace(record, labels=record.labels[~is_lost])
    if not kept:
        return dataset
    changes = [f"{record.path.name} has {len(record.labels)}" for record in kept.values()]
    return dataset.with_records(kept).edited(changes)


def with_one_spelling(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Sets that spell a class in two ways mean one class, unless one set has both. The first spelling stays."""
    spellings: dict[str, str | None] = {}
    for dataset in datasets:
        keys = set()
        for name in dataset.names:
            key = spelling_key(name)
            spellings[key] = None if key in keys else spellings.get(key, name)
            keys.add(key)
    joined = []
    for dataset in datasets:
        renamed = {name: first for name in dataset.names if (first := spellings[spelling_key(name)]) and first != name}
        place = Place(str(dataset.source))
        notes = [Problem("joined_names", place, f"its '{old}' is taken as '{new}'.") for old, new in renamed.items()]
        joined.append(with_new_names(replace(dataset, problems=[*dataset.problems, *notes]), renamed))
    return joined
