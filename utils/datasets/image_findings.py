"""Advice on a data set's images: those that are nearly black, and those that are in it twice."""

from collections.abc import Iterator, Sequence

import numpy as np

from utils.core.files import Place
from utils.core.images import SIXTEEN_BIT_RULE, has_sixteen_bits
from utils.datasets.duplicates import Groups
from utils.datasets.thumbnails import Thumbnails
from utils.labels.problems import Problem
from utils.labels.records import Record

DARK = 24  # of 255: a thumbnail with no brighter pixel is nearly black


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
