"""The one class of detections, which goes to every writer and metric."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from utils.boxes import Floats


@dataclass(frozen=True)
class Detections:
    """One image's boxes, most confident first."""

    xyxy: Floats  # (n, 4) pixels
    conf: Floats  # (n,)
    cls: NDArray[np.int64]  # (n,)

    def __len__(self) -> int:
        return len(self.conf)

    def __getitem__(self, selection: NDArray | slice) -> Detections:
        return Detections(self.xyxy[selection], self.conf[selection], self.cls[selection])


def joined(parts: Sequence[Detections]) -> Detections:
    """End to end, so no longer in order."""
    return Detections(*(np.concatenate([getattr(each, name) for each in parts]) for name in ("xyxy", "conf", "cls")))
