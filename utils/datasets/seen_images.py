"""Which images a model was trained on, and which its run held out. A checkpoint stores both as hashes."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from utils.core.files import file_digest
from utils.datasets.labels.records import Record

COMPRESSED_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")  # any edit changes the length or the end of such a file


@dataclass(frozen=True)
class SeenImages:
    """An image is known by a hash of its file's content, so its labels, its name and its folder may change."""

    trained: NDArray[np.uint64]  # (T,) content hashes, with those that the starting weights were trained on
    held_out: NDArray[np.uint64]  # (V, 2) the hashes of the content and of the file name, in the order of scoring
    complete: bool = True  # false if the starting weights did not tell what they were trained on
    # The content hashes of the data's images that were neither trained on nor scored.
    left_out: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))
    files: int = 0  # the `files_hash` of the run's images; 0 in older checkpoints

    @classmethod
    def of(cls, train: Sequence[Record], val: Sequence[Record], left_out: Sequence[Record] = ()) -> SeenImages:
        held_out = np.array([(record.content, _name_hash(record)) for record in val], np.uint64).reshape(-1, 2)
        return cls(np.unique(_contents(train)), held_out, left_out=np.unique(_contents(left_out)))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> SeenImages:
        trained, held_out, left_out = (
            np.asarray(arrays.get(key, ())).view(np.uint64) for key in ("trained", "held_out", "left_out")
        )
        return cls(trained, held_out, bool(arrays["complete"]), left_out, int(arrays.get("files", 0)))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Signed, since torch supports little else at 64 bits."""
        return {
            "trained": self.trained.view(np.int64),
            "held_out": self.held_out.view(np.int64),
            "complete": np.array(self.complete),
            "left_out": self.left_out.view(np.int64),
            "files": np.array(self.files, np.int64),
        }

    def after(self, earlier: SeenImages) -> SeenImages:
        """For a run that starts from weights, or learns from a teacher, which have seen `earlier`."""
        trained = np.union1d(self.trained, earlier.trained)
        return replace(self, trained=trained, complete=self.complete and earlier.complete)

    def unknown_among(self, records: Sequence[Record]) -> list[Record]:
        is_known = np.isin(_contents(records), np.concatenate([self.trained, self.held_out[:, 0], self.left_out]))
        return [record for record, known in zip(records, is_known, strict=True) if not known]

    def trained_among(self, records: Sequence[Record]) -> list[Record]:
        is_trained = np.isin(_contents(records), self.trained)
        return [record for record, trained in zip(records, is_trained, strict=True) if trained]

    def held_out_among(self, records: Sequence[Record], trust_names: bool = False) -> list[Record]:
        """In the stored order. With `trust_names`, a file that was saved again is known by its name."""
        # From the surest match to the least sure. Each picks from the hashes of the content and of the name.
        both, content, name = itemgetter(0, 1), itemgetter(0), itemgetter(1)
        match_keys = (both, content, name) if trust_names else (both, content)
        unmatched = {record: (record.content, _name_hash(record)) for record in records}
        found: dict[int, Record] = {}  # by position in `held_out`
        for match_key in match_keys:
            candidates: dict[Hashable, list[Record]] = {}
            for record, hashes in unmatched.items():
                candidates.setdefault(match_key(hashes), []).append(record)
            for position, hashes in enumerate(self.held_out.tolist()):
                matches = candidates.get(match_key(hashes))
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


def files_hash(records: Sequence[Record]) -> int:
    """It changes when an image is replaced, or two swap their names."""
    parts = [
        f"{_name_hash(record)} {record.content} "
        + ("" if record.path.suffix.lower() in COMPRESSED_SUFFIXES else file_digest(record.path))
        for record in records
    ]
    return int.from_bytes(hashlib.sha256(" ".join(sorted(parts)).encode()).digest()[:7], "little")


def packed_images(arrays: Mapping[str, Any]) -> str:
    """A checkpoint's `images` as text, for a model's card."""
    content = safetensors.numpy.save({name: np.asarray(array) for name, array in arrays.items()})
    return base64.b64encode(content).decode() if arrays else ""


def unpacked_images(text: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(base64.b64decode(text)) if text else {}


def labelled_contents(text: str) -> frozenset[int]:
    """From a card's packed images: the content hashes of all that its run had labels for."""
    if not text:
        return frozenset()
    seen = SeenImages.from_arrays(unpacked_images(text))
    return frozenset(np.concatenate([seen.trained, seen.held_out[:, 0], seen.left_out]).tolist())


def _contents(records: Sequence[Record]) -> NDArray[np.uint64]:
    return np.array([record.content for record in records], np.uint64)


def _name_hash(record: Record) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(record.path.name)).digest()[:8], "little")
