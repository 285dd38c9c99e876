"""Advice on a data set's images: those that are nearly black, and those that are in it twice."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from utils.core.files import Place
from utils.core.images import SIXTEEN_BIT_RULE, has_sixteen_bits
from utils.datasets.duplicates import Groups, join_alike
from utils.datasets.thumbnails import MAX_DECODED, Thumbnails, thumbnails_of
from utils.labels.problems import Problem
from utils.labels.records import SPLITS, Dataset, Record

Decode = Literal["none", "quick", "auto", "all"]

QUICK_BYTES, QUICK_IMAGES = 1e8, 5000  # the largest set whose images training compares before it starts
DARK = 24  # of 255: a thumbnail with no brighter pixel is nearly black


def split_of_records(dataset: Dataset) -> list[str]:
    """The split of each of `dataset.records`."""
    return [split for split in SPLITS for _ in dataset.splits.get(split, [])]


def decodes(dataset: Dataset, decode: Decode) -> bool:
    """Whether the images are decoded. What is cached plays no part, so the same data always gets the same advice."""
    max_images = {"none": 0, "quick": QUICK_IMAGES, "auto": MAX_DECODED, "all": math.inf}[decode]
    if sum(map(len, dataset.splits.values())) > max_images:
        return False
    if decode == "quick":
        return sum(os.path.getsize(record.path) for record in dataset.records) <= QUICK_BYTES
    return True


def repeats_of(dataset: Dataset, decode: Decode) -> tuple[Groups, Groups, Thumbnails | None]:
    """The groups of exact copies and of look-alikes among `dataset.records`, and the thumbnails if they were made."""
    records = dataset.records
    copies, alike = Groups(len(records)), Groups(len(records))
    copies.join_equal(record.content for record in records)
    thumbnails = thumbnails_of(dataset.source, records) if decodes(dataset, decode) else None
    if thumbnails:
        join_alike(alike, thumbnails.pixels)
    return copies, alike, thumbnails


def image_problems(dataset: Dataset, decode: Decode) -> Iterator[Problem]:
    copies, alike, thumbnails = repeats_of(dataset, decode)
    if thumbnails:
        yield from thumbnails.problems
        yield from dark_images(dataset.records, thumbnails)
    yield from repeated_images(dataset.records, split_of_records(dataset), copies, alike)


def dark_images(records: Sequence[Record], thumbnails: Thumbnails) -> Iterator[Problem]:
    """16-bit images that come out nearly black in 8 bits."""
    damaged = {problem.place.file for problem in thumbnails.problems}
    for index in np.flatnonzero(thumbnails.pixels.max(axis=(1, 2)) < DARK).tolist():
        path = records[index].path
        if str(path) not in damaged and has_sixteen_bits(path):
            detail = f"is nearly black, as the rule for 16 bits is to {SIXTEEN_BIT_RULE}. Stretch its values."
            yield Problem("dark_image", Place(str(path)), detail)


def repeated_images(
    records: Sequence[Record], splits: Sequence[str], copies: Groups, alike: Groups
) -> Iterator[Problem]:
    """Each image that repeats an earlier one. Train comes first, so a leak is reported at the image that is scored."""
    for index, record in enumerate(records):
        first_copy, first_alike = copies.first(index), alike.first(index)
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
            detail = (
                f"is in {splits[index]}, and {relation} in {splits[earlier]}, so scores will be too high. "
                "Keep them in one."
            )
        else:
            kind = "duplicate_image" if is_copy else "near_duplicate"
            if is_copy and _sorted_classes(record) != _sorted_classes(other):
                relation += ", with other labels"
            detail = f"{relation}. Remove one, unless that is meant."
        yield Problem(kind, Place(str(record.path)), detail)


def _sorted_classes(record: Record) -> list[int]:
    return sorted(record.labels.classes.tolist())
