"""The one class of detections, which goes to every writer and metric."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from utils.boxes import Floats

SameClass = TypeVar("SameClass", bound="Detections")


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's boxes, most confident first."""

    xyxy: Floats  # (n, 4) pixels
    conf: Floats  # (n,)
    cls: NDArray[np.int64]  # (n,)

    def __len__(self) -> int:
        return len(self.conf)

    def __getitem__(self: SameClass, selection: int | np.integer | slice | Sequence[int] | NDArray) -> SameClass:
        """Select by a mask, a slice or indices. One index gives one box, in arrays of length 1."""
        rows = np.arange(len(self))[selection].reshape(-1)
        return replace(self, xyxy=self.xyxy[rows], conf=self.conf[rows], cls=self.cls[rows])

    def __iter__(self: SameClass) -> Iterator[SameClass]:
        return (self[index] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in ("xyxy", "conf", "cls"))


def joined(parts: Sequence[Detections]) -> Detections:
    """End to end, so no longer in order."""
    return Detections(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("xyxy", "conf", "cls")))
