"""All that the labelling page asks of the models."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances

Locate = Callable[[str], Path]  # from a picture's key to its image file; it may raise a LookonceError


class Assistant:
    """Any thread may call it. A picture goes by its key, and boxes are in its upright pixels."""

    def __init__(
        self, keys: Sequence[str], locate: Locate, folder: Path | None, weights: str | None = None, device: str = ""
    ) -> None:
        self._keys = list(keys)
        self._finished: dict[str, Instances] = {}
        self.known_names: tuple[str, ...] = ()  # the classes of `weights`

    def set_names(self, names: Sequence[str]) -> None:
        self._names = tuple(names)

    def learn(self, key: str, labels: Instances) -> None:
        self._finished[key] = labels

    def forget(self, key: str) -> None:
        self._finished.pop(key, None)

    def next(self, excluded: Collection[str] = ()) -> str | None:
        return next((key for key in self._keys if key not in self._finished and key not in excluded), None)

    def offer(self, key: str) -> Instances | None:
        return Instances(np.zeros((0, 4)), np.zeros(0, np.int64), confidence=np.zeros(0))

    def snap(self, key: str, box_xyxy: Floats) -> tuple[Floats, int | None] | None:
        return None

    def suggest(self, count: int) -> list[str]:
        return [key for key in self._keys if key not in self._finished][:count]

    def status(self) -> dict[str, Any]:
        return {"source": "nothing", "is_training": False, "rounds": 0, "problem": None}

    def close(self) -> None:
        pass
