"""Which images a model was trained on, and which its run held out. A checkpoint stores both as hashes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.labels.records import Dataset, Record


def was_trained_on(fingerprint: str, dataset: Dataset) -> bool:
    """Whether weights with this fingerprint were trained on these very classes, file names and labels."""
    return bool(fingerprint) and fingerprint in (dataset.fingerprint(), dataset.earlier_digest)


@dataclass(frozen=True)
class SeenImages:
    """An image is known by a hash of its file's content, so its labels, its name and its folder may change."""

    trained: NDArray[np.uint64]  # (T,) content hashes, with those that the starting weights were trained on
    held_out: NDArray[np.uint64]  # (V, 2) the hashes of the content and of the file name, in the order of scoring
    complete: bool = True  # false if the starting weights did not tell what they were trained on

    @classmethod
    def of(cls, train: Sequence[Record], val: Sequence[Record]) -> SeenImages:
        held_out = np.array([(record.content, _name_hash(record)) for record in val], np.uint64).reshape(-1, 2)
        return cls(np.unique(_contents(train)), held_out)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> SeenImages:
        trained, held_out = (np.asarray(arrays[key]).view(np.uint64) for key in ("trained", "held_out"))
        return cls(trained, held_out, bool(arrays["complete"]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Signed, since torch supports little else at 64 bits."""
        return {
            "trained": self.trained.view(np.int64),
            "held_out": self.held_out.view(np.int64),
            "complete": np.array(self.complete),
        }

    def after(self, earlier: SeenImages) -> SeenImages:
        """For a run that starts from weights which have seen `earlier`."""
        return SeenImages(np.union1d(self.trained, earlier.trained), self.held_out, self.complete and earlier.complete)

    def trained_among(self, records: Sequence[Record]) -> list[Record]:
        is_trained = np.isin(_contents(records), self.trained)
        return [record for record, trained in zip(records, is_trained, strict=True) if trained]

    def held_out_among(self, records: Sequence[Record], trust_names: bool = False) -> list[Record]:
        """In the stored order. With `trust_names`, a file that was saved again is known by its name."""
        # From the surest match to the least sure. Each takes the hashes of the content and of the name.
        match_keys: list[Callable[[int, int], Hashable]] = [
            lambda content, name: (content, name),
            lambda content, _name: content,
        ]
        if trust_names:
            match_keys.append(lambda _content, name: name)
        unmatched = {record: (record.content, _name_hash(record)) for record in records}
        found: dict[int, Record] = {}  # by position in `held_out`
        for match_key in match_keys:
            candidates: dict[Hashable, list[Record]] = {}
            for record, hashes in unmatched.items():
                candidates.setdefault(match_key(*hashes), []).append(record)
            for position, hashes in enumerate(self.held_out.tolist()):
                matches = candidates.get(match_key(*hashes))
                if matches and position not in found:
                    found[position] = matches.pop(0)
                    del unmatched[found[position]]
        return [found[position] for position in sorted(found)]

    def summary(self) -> dict[str, Any]:
        """All that an export keeps: enough to confirm a split that is worked out again from the same data."""
        val_is_unseen = self.complete and not np.isin(self.held_out[:, 0], self.trained).any()
        return {"split_digest": self.split_digest(), "val_is_unseen": val_is_unseen}

    def split_digest(self) -> str:
        return hashlib.sha256(np.sort(self.held_out[:, 0]).astype("<u8").tobytes()).hexdigest()[:16]


def _contents(records: Sequence[Record]) -> NDArray[np.uint64]:
    return np.array([record.content for record in records], np.uint64)


def _name_hash(record: Record) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(record.path.name)).digest()[:8], "little")
