"""Which kind of shape a model predicts, as checkpoints and exports store it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from utils.core.geometry.keypoints import KeypointLayout

SHAPE_TITLES = {"masks": "masks", "oriented": "oriented boxes", "keypoints": "keypoints"}  # by their --predict


@dataclass(frozen=True)
class TaskSpec:
    name: str = "boxes"  # as --predict takes it
    keypoints: KeypointLayout | None = None

    @property
    def has_shapes(self) -> bool:
        """Whether there is more than a box."""
        return self.name in SHAPE_TITLES

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> TaskSpec:
        if stored["name"] not in ("boxes", *SHAPE_TITLES):
            raise ValueError(f"unknown task {stored['name']}")
        return cls(stored["name"], stored["keypoints"] and KeypointLayout.from_dict(stored["keypoints"]))


ONLY_BOXES = TaskSpec()
