"""Images that are copies of each other, and images that only look alike."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels
from utils.labels.disk import file_digest
from utils.labels.records import Dataset, Record

ALIKE = 0.9  # the correlation of two thumbnails' edges from which they count as one picture
FREQUENCIES = 12  # cosines a side that are kept of a thumbnail
NORM = 1024  # vectors are whole numbers of this length, so that their products are exact in float32 on any machine
LEAF, TREES = 1024, 6


class Groups:
    """Sets of the numbers 0 to count - 1, which start apart and are joined."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def join(self, members: Iterable[int]) -> None:
        roots = {self.first(member) for member in members}
        lowest = min(roots)
        for root in roots:
            self._parents[root] = lowest

    def join_equal(self, keys: Iterable[Hashable]) -> None:
        """Members with the key None stay as they are."""
        firsts: dict[Hashable, int] = {}
        for member, key in enumerate(keys):
            if key is not None and firsts.setdefault(key, member) != member:
                self.join([firsts[key], member])

    def first(self, member: int) -> int:
        """The lowest number in its group."""
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member


def tell_copies_apart(dataset: Dataset) -> None:
    """A record's `content` hashes only the ends of its file. Where two agree in that, hash them whole."""
    firsts: dict[int, Record] = {}
    digests: dict[int, str] = {}
    for records in dataset.splits.values():
        for index, record in enumerate(records):
            first = firsts.setdefault(record.content, record)
            if first is not record and first.path != record.path:
                if record.content not in digests:
                    digests[record.content] = file_digest(first.path)
                if (digest := file_digest(record.path)) != digests[record.content]:
                    records[index] = replace(record, content=int(digest[:16] or "0", 16))


def join_alike(groups: Groups, thumbnails: Pixels) -> None:
    """Join the (N, side, side) thumbnails that show one picture, rescaled, recompressed, or a moment later."""
    vectors = _edge_vectors(thumbnails)
    members = np.flatnonzero(vectors.any(axis=1))  # a blank picture looks like nothing
    rng = np.random.default_rng(0)
    for _ in range(TREES if len(members) > LEAF else 1):
        for leaf in _leaves(vectors, members, rng):
            alike = vectors[leaf] @ vectors[leaf].T >= ALIKE * NORM**2  # (n, n)
            for component in _components(alike):
                groups.join(leaf[component].tolist())


def _edge_vectors(thumbnails: Pixels) -> NDArray[np.float32]:
    """Low frequencies, each weighted by its height, or a bright sky over dark ground would be all that counts."""
    steps = np.arange(FREQUENCIES)
    cosines = np.cos(np.pi * steps[:, None] * (np.arange(thumbnails.shape[1]) + 0.5) / thumbnails.shape[1])
    vectors = np.empty((len(thumbnails), FREQUENCIES**2), np.float32)
    for start in range(0, len(thumbnails), LEAF):
        spectra = cosines @ thumbnails[start : start + LEAF] @ cosines.T * np.hypot(steps, steps[:, None])
        spectra = spectra.reshape(len(spectra), -1)
        lengths = np.linalg.norm(spectra, axis=1, keepdims=True)
        vectors[start : start + LEAF] = np.round(spectra * NORM / np.maximum(lengths, 1)) * (lengths > 1)
    return vectors


def _leaves(
    vectors: NDArray[np.float32], members: NDArray[np.intp], rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Halve the set by random planes until each part can be compared pair by pair. Neighbours mostly stay together."""
    if len(members) <= LEAF:
        yield members
        return
    sides = vectors[members] @ rng.integers(-8, 9, vectors.shape[1]).astype(np.float32)
    for half in np.array_split(members[np.argsort(sides, kind="stable")], 2):
        yield from _leaves(vectors, half, rng)


def _components(linked: NDArray[np.bool_]) -> Iterator[NDArray[np.bool_]]:
    """The connected parts, of two or more members, of a symmetric (n, n) matrix."""
    left = linked.sum(axis=1) > 1
    while left.any():
        component = frontier = linked[left.argmax()]
        while (frontier := linked[frontier].any(axis=0) & ~component).any():
            component = component | frontier
        left &= ~component
        yield component
