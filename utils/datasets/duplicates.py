"""Images that are copies of each other, and groups of images.

Groups are one array: for each image, the index of the first in its group.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from utils.core.files import file_digest
from utils.datasets.labels.records import Record

Groups = NDArray[np.intp]


def first_equal(keys: Iterable[Hashable]) -> list[int]:
    """For each key, the index of the first that equals it."""
    firsts: dict[Hashable, int] = {}
    return [firsts.setdefault(key, index) for index, key in enumerate(keys)]


def joined(groups: Groups, pairs: ArrayLike) -> Groups:
    """With the two images of each (n, 2) pair in one group. SciPy could do this, but training must not need it."""
    groups, pairs = groups.copy(), np.array(pairs, np.intp).reshape(-1, 2)
    while len(pairs := pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]):
        np.minimum.at(groups, groups[pairs].max(axis=1), groups[pairs].min(axis=1))
        while (groups != groups[groups]).any():  # until each points to an image that points to itself
            groups = groups[groups]
    return groups


def grouped(records: Sequence[Record], groups: Groups) -> list[list[Record]]:
    """Each group's records, in the order of their first members."""
    members: dict[int, list[Record]] = {}
    for record, first in zip(records, groups.tolist(), strict=True):
        members.setdefault(first, []).append(record)
    return list(members.values())


def copy_groups(records: Sequence[Record]) -> Groups:
    """Those that need no decoding: equal files, and Roboflow's augmented copies, which it names a_jpg.rf.<hash>.jpg."""
    by_content = first_equal(record.content for record in records)
    by_name = first_equal(record.path.name.rpartition(".rf.")[0] or object() for record in records)
    return joined(np.array(by_content), list(enumerate(by_name)))


def tell_copies_apart(lists: Iterable[list[Record]]) -> None:
    """A record's `content` hashes only the ends of its file. Where two agree in that, hash them whole."""
    firsts: dict[int, Record] = {}
    digests: dict[int, str] = {}
    for records in lists:
        for index, record in enumerate(records):
            first = firsts.setdefault(record.content, record)
            if first is record or first.path == record.path:
                continue
            if record.content not in digests:
                digests[record.content] = file_digest(first.path)
            digest = file_digest(record.path)
            if digest != digests[record.content]:
                records[index] = replace(record, content=int(digest[:16] or "0", 16))
