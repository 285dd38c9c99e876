"""What the check command finds in a data set's images: those that are damaged, and those that are in it twice."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Literal

from utils.core.files import Place
from utils.datasets.duplicates import first_equal
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import SPLITS, Dataset, Record
from utils.datasets.look_alikes import alike_pairs
from utils.datasets.thumbnails import thumbnails_of
from utils.errors import InputError

Decode = Literal["none", "quick", "auto", "all"]  # "quick" is for training, which deals with leaks itself

MAX_DECODED = 200_000  # images, unless the user asks for more


def split_of_records(dataset: Dataset) -> list[str]:
    """The split of each of `dataset.records`."""
    return [split for split in SPLITS for _ in dataset.splits.get(split, [])]


def decodes(dataset: Dataset, decode: Decode) -> bool:
    return decode != "none" and (decode != "auto" or len(dataset.records) <= MAX_DECODED)


def _repeats_of(dataset: Dataset, decode: Decode) -> tuple[list[int], list[tuple[int, int]], list[Problem]]:
    """Among `dataset.records`: each one's first exact copy, the pairs of look-alikes, and the damaged images."""
    records, splits = dataset.records, split_of_records(dataset)
    copies = first_equal(record.content for record in records)
    if not decodes(dataset, decode):
        return copies, [], []
    pixels, problems = thumbnails_of(dataset.source, records)
    pairs: list[tuple[int, int]] = []
    if decode != "quick":
        # Each split is searched apart, or an image's look-alikes in its own would hide a leak.
        for split in dataset.splits:
            members = [index for index, name in enumerate(splits) if name == split]
            pairs += alike_pairs(records, pixels, range(members[-1] + 1 if members else 0), members)
    return copies, pairs, problems


def image_problems(dataset: Dataset, decode: Decode) -> Iterator[Problem]:
    """Damage, and each image that repeats an earlier one. Train comes first, so a leak is named at the scored image."""
    records, splits = dataset.records, split_of_records(dataset)
    copies, pairs, damaged = _repeats_of(dataset, decode)
    yield from damaged
    first_alikes = {max(pair): min(pair) for pair in sorted(pairs, key=min, reverse=True)}
    for index, record in enumerate(records):
        first_copy, first_alike = copies[index], first_alikes.get(index, index)
        # A copy is reported before a lookalike, unless only the lookalike is in another split.
        only_lookalike_leaks = splits[first_copy] == splits[index] and splits[first_alike] != splits[index]
        is_copy = first_copy != index and not only_lookalike_leaks
        earlier = first_copy if is_copy else first_alike
        if earlier == index or (decode == "quick" and splits[earlier] != splits[index]):
            continue

        other = records[earlier]
        if not is_copy:
            relation = f"looks like {other.path}"
        elif other.path == record.path:
            relation = "is listed again"
        else:
            relation = f"is a copy of {other.path}"

        if splits[earlier] != splits[index]:
            kind = "leak" if is_copy else "near_leak"
            detail = f"is in {splits[index]}, and {relation} in {splits[earlier]}"
            detail += ", which training leaves out." if splits[earlier] == "train" else ". Keep them in one."
        else:
            kind = "duplicate_image" if is_copy else "near_duplicate"
            if is_copy and sorted(record.labels.classes.tolist()) != sorted(other.labels.classes.tolist()):
                relation += ", with other labels"
            detail = f"{relation}. Remove one, unless that is meant."
        yield Problem(kind, Place(str(record.path)), detail)


def without_repeats(dataset: Dataset, kinds: Collection[str], decode: Decode) -> tuple[Dataset, list[tuple[str, ...]]]:
    """For --drop. Returns the rest, and for each dropped image: its path, split, kind, and the image that stays.

    A leak goes from the earlier split, so that scores stay comparable. Of copies, the one with the most labels stays.
    """
    records, splits = dataset.records, split_of_records(dataset)
    copies, pairs, _ = _repeats_of(dataset, decode)
    last_copies = {first: index for index, first in enumerate(copies)}  # records run from train to test
    last_alikes = {min(pair): max(pair) for pair in sorted(pairs, key=max)}

    def copy_key(index: int) -> object:
        return copies[index], splits[index], records[index].labelled_classes

    by_labels = sorted(range(len(records)), key=lambda index: (len(records[index].labels), -index))
    best_copies = {copy_key(index): index for index in by_labels}
    kept: dict[str, list[Record]] = {split: [] for split in SPLITS if split in dataset.splits}
    dropped: list[tuple[str, ...]] = []
    for index, record in enumerate(records):
        last = max(last_copies[copies[index]], last_alikes.get(index, index))
        best = best_copies[copy_key(index)]
        if "leaks" in kinds and splits[last] != splits[index]:
            dropped.append((str(record.path), splits[index], "leak", str(records[last].path)))
        elif "copies" in kinds and best != index:
            dropped.append((str(record.path), splits[index], "copy", str(records[best].path)))
        else:
            kept[splits[index]].append(record)
    if emptied := [split for split, rest in kept.items() if not rest]:
        raise InputError(
            f"--drop leaks: every image of {emptied[0]} repeats one in a later split. Split the data anew."
        )
    return replace(dataset, splits=kept), dropped
