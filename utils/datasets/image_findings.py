"""What the check command finds in a data set's images: those that are damaged, and those that are in it twice."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from utils.core.files import Place
from utils.datasets.duplicates import Groups
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import SPLITS, Dataset, Record
from utils.datasets.look_alikes import alike_pairs
from utils.datasets.thumbnails import thumbnails_of

Decode = Literal["none", "quick", "auto", "all"]  # "quick" is for training, which deals with leaks itself

MAX_DECODED = 200_000  # images, unless the user asks for more


def split_of_records(dataset: Dataset) -> list[str]:
    """The split of each of `dataset.records`."""
    return [split for split in SPLITS for _ in dataset.splits.get(split, [])]


def decodes(dataset: Dataset, decode: Decode) -> bool:
    return decode != "none" and (decode != "auto" or len(dataset.records) <= MAX_DECODED)


def repeats_of(dataset: Dataset, decode: Decode) -> tuple[Groups, list[tuple[int, int]], list[Problem]]:
    """The groups of exact copies and the pairs of look-alikes among `dataset.records`, and the damaged images."""
    records, splits = dataset.records, split_of_records(dataset)
    copies = Groups(len(records))
    copies.join_equal(record.content for record in records)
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
    copies, pairs, damaged = repeats_of(dataset, decode)
    yield from damaged
    first_alikes = {max(pair): min(pair) for pair in sorted(pairs, key=min, reverse=True)}
    for problem in repeated_images(dataset.records, split_of_records(dataset), copies, first_alikes):
        if decode != "quick" or problem.kind != "leak":
            yield problem


def repeated_images(
    records: Sequence[Record], splits: Sequence[str], copies: Groups, first_alikes: Mapping[int, int]
) -> Iterator[Problem]:
    """Each image that repeats an earlier one. Train comes first, so a leak is reported at the image that is scored."""
    for index, record in enumerate(records):
        first_copy, first_alike = copies.first(index), first_alikes.get(index, index)
        # A copy is reported before a lookalike, unless only the lookalike is in another split.
        only_lookalike_leaks = splits[first_copy] == splits[index] and splits[first_alike] != splits[index]
        is_copy = first_copy != index and not only_lookalike_leaks
        earlier = first_copy if is_copy else first_alike
        if earlier == index:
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
            if is_copy and _sorted_classes(record) != _sorted_classes(other):
                relation += ", with other labels"
            detail = f"{relation}. Remove one, unless that is meant."
        yield Problem(kind, Place(str(record.path)), detail)


def _sorted_classes(record: Record) -> list[int]:
    return sorted(record.labels.classes.tolist())
