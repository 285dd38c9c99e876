"""Images that are copies of each other, and images that only look alike."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels
from utils.labels.disk import file_digest
from utils.labels.records import Record

ALIKE = 0.9  # the correlation of two thumbnails' edges from which they count as alike
FREQUENCIES = 12  # cosines a side that are kept of a thumbnail
NORM = 1024  # vectors are whole numbers of this length, so that their products are exact in float32 on any machine
LEAF_SIZE = 1024  # thumbnails that are compared pair by pair
TREES = 6  # random partitions of a larger set; a pair that one separates, another is likely to keep


class Groups:
    """Disjoint sets (union-find) of the numbers 0 to count - 1. Each number starts in a group of its own."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def join(self, members: Iterable[int]) -> None:
        roots = {self.first(member) for member in members}
        lowest = min(roots)
        for root in roots:
            self._parents[root] = lowest

    def join_equal(self, keys: Iterable[Hashable]) -> None:
        """Join the members whose keys are equal. Those with the key None stay as they are."""
        firsts: dict[Hashable, int] = {}
        for member, key in enumerate(keys):
            if key is None:
                continue
            first = firsts.setdefault(key, member)
            if first != member:
                self.join([first, member])

    def first(self, member: int) -> int:
        """The lowest number in its group."""
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member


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


def join_alike(groups: Groups, thumbnails: Pixels) -> None:
    """Join the (N, side, side) thumbnails that show the same scene: rescaled, recompressed, or a moment later."""
    vectors = _edge_vectors(thumbnails)
    members = np.flatnonzero(vectors.any(axis=1))  # a blank image looks like nothing
    rng = np.random.default_rng(0)
    for _ in range(TREES if len(members) > LEAF_SIZE else 1):
        for leaf in _leaves(vectors, members, rng):
            alike = vectors[leaf] @ vectors[leaf].T >= ALIKE * NORM**2  # (n, n)
            for component in _components(alike):
                groups.join(leaf[component].tolist())


def look_like_any(thumbnails: Pixels, others: Pixels) -> NDArray[np.bool_]:
    """For each of one or more thumbnails, whether it shows the scene of any of the others. No pair is skipped."""
    vectors, other_vectors = _edge_vectors(thumbnails), _edge_vectors(others)
    parts = np.array_split(vectors, len(vectors) // LEAF_SIZE + 1)
    return np.concatenate([(part @ other_vectors.T >= ALIKE * NORM**2).any(axis=1) for part in parts])


def _edge_vectors(thumbnails: Pixels) -> NDArray[np.float32]:
    """The lowest terms of each thumbnail's cosine transform, scaled to the length NORM.

    Each term is weighted by its frequency. Otherwise a bright sky over dark ground would be all that counts.
    """
    frequencies = np.arange(FREQUENCIES)
    cosines = np.cos(np.pi * frequencies[:, None] * (np.arange(thumbnails.shape[1]) + 0.5) / thumbnails.shape[1])
    vectors = np.empty((len(thumbnails), FREQUENCIES**2), np.float32)
    for start in range(0, len(thumbnails), LEAF_SIZE):
        spectra = (
            cosines @ thumbnails[start : start + LEAF_SIZE] @ cosines.T * np.hypot(frequencies, frequencies[:, None])
        )
        spectra = spectra.reshape(len(spectra), -1)
        lengths = np.linalg.norm(spectra, axis=1, keepdims=True)
        scaled = np.round(spectra * NORM / np.maximum(lengths, 1))
        vectors[start : start + LEAF_SIZE] = np.where(lengths > 1, scaled, 0)
    return vectors


def _leaves(
    vectors: NDArray[np.float32], members: NDArray[np.intp], rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Halve the set by random planes until each part can be compared pair by pair. Neighbours mostly stay together."""
    if len(members) <= LEAF_SIZE:
        yield members
        return
    projections = vectors[members] @ rng.integers(-8, 9, vectors.shape[1]).astype(np.float32)
    for half in np.array_split(members[np.argsort(projections, kind="stable")], 2):
        yield from _leaves(vectors, half, rng)


def _components(linked: NDArray[np.bool_]) -> Iterator[NDArray[np.bool_]]:
    """The connected parts, of two or more members, of a symmetric (n, n) matrix."""
    unvisited = linked.sum(axis=1) > 1
    while unvisited.any():
        component = frontier = linked[unvisited.argmax()]
        while frontier.any():
            frontier = linked[frontier].any(axis=0) & ~component
            component = component | frontier
        unvisited &= ~component
        yield component
