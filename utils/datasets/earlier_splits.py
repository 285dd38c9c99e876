"""The groups that were kept on one side of a split, by runs whose files do not store that split. Never change them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels
from utils.datasets.duplicates import copy_groups, grouped, joined
from utils.datasets.labels.records import Record
from utils.datasets.thumbnails import thumbnails_of

SIDE, MAX_DECODED = 24, 20_000
ALIKE = 0.9  # the correlation of two thumbnails' edges from which they count as alike
FREQUENCIES = 12  # cosines a side that are kept of a thumbnail
NORM = 1024  # vectors are whole numbers of this length, so that their products are exact in float32 on any machine
LEAF_SIZE = 1024  # thumbnails that are compared pair by pair
TREES = 6  # random partitions of a larger set; a pair that one separates, another is likely to keep


def earlier_groups(source: Path, records: Sequence[Record]) -> list[list[Record]]:
    """Copies, and thumbnails that show the same scene: rescaled, recompressed, or a moment later."""
    groups = copy_groups(records)
    if len(records) > MAX_DECODED:
        return grouped(records, groups)
    thumbnails, _ = thumbnails_of(source, records, SIDE)
    vectors = _edge_vectors(thumbnails)
    members = np.flatnonzero(vectors.any(axis=1))  # a blank image looks like nothing
    rng = np.random.default_rng(0)
    for _ in range(TREES if len(members) > LEAF_SIZE else 1):
        for leaf in _leaves(vectors, members, rng):
            alike = vectors[leaf] @ vectors[leaf].T >= ALIKE * NORM**2  # (n, n)
            groups = joined(groups, leaf[np.argwhere(alike)])
    return grouped(records, groups)


def _edge_vectors(thumbnails: Pixels) -> NDArray[np.float32]:
    """The lowest terms of each thumbnail's cosine transform, scaled to the length NORM.

    Each term is weighted by its frequency. Otherwise a bright sky over dark ground would be all that counts.
    """
    frequencies = np.arange(FREQUENCIES)
    cosines = np.cos(np.pi * frequencies[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
    spectra = cosines @ thumbnails @ cosines.T * np.hypot(frequencies, frequencies[:, None])
    spectra = spectra.reshape(len(spectra), -1)
    lengths = np.linalg.norm(spectra, axis=1, keepdims=True)
    scaled = np.round(spectra * NORM / np.maximum(lengths, 1))
    return np.where(lengths > 1, scaled, 0).astype(np.float32)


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
