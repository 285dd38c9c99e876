"""Where a run stands. With the weights and the optimizer's state, this is all that a resume needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class RunState:
    """`last` stores these fields under their names."""

    step: int = 0  # steps done
    epoch: int = 0  # the one in progress, from 0
    progress: float = 0.0  # share of the schedule done
    step_share: float = 0.0  # progress made by the last step
    seconds: float = 0.0  # wall time used, over all launches
    step_seconds: float = 0.0  # a running mean
    validation_seconds: float = 0.0  # of the last validation, with its saving
    total_validation_seconds: float = 0.0
    total_data_seconds: float = 0.0
    total_step_seconds: float = 0.0
    unvalidated_images: float = 0.0  # trained on since the last validation, counted at full size
    validated_epoch: int = -1
    validated_progress: float = 0.0
    best_epoch: int = -1  # once the run has finished, this stands for its starting weights
    best_progress: float = 0.0
    best: dict[str, float] = field(default_factory=dict)  # the metrics of `best`
    thresholds: dict[str, float] = field(default_factory=dict)  # of `best`, by class
    without_fixes: dict[str, Any] | None = None  # the scores of `best`, if --fixes has changed val labels
    notes: list[str] = field(default_factory=list)  # on the scores of `best`
    # Of a fine-tune: the `classes` and the count of `images` on which its starting weights were scored,
    # their `map50_95`, and `best_map50_95`, that of the best trained weights on the same.
    start: dict[str, Any] = field(default_factory=dict)
    finished: bool = False  # of the detector
    awaits_look: bool = False  # until the second look has been trained and judged
    look_seconds: float = 0.0  # of --time, set aside for that
    look: dict[str, Any] | None = None  # then: whether it is `kept`, `map50_95` with it, and `map50_95_without`
    rows: list[dict[str, float]] = field(default_factory=list)  # of results.csv

    @property
    def is_complete(self) -> bool:
        return self.finished and not self.awaits_look

    def is_best(self, metrics: Mapping[str, Any]) -> bool:
        best_so_far = self.best.get("map50_95", 0)
        # While nothing is found, the later weights are the better ones.
        return metrics["map50_95"] > best_so_far or best_so_far == 0

    def count_validation(self, seconds: float) -> None:
        self.validation_seconds = seconds
        self.total_validation_seconds += seconds
        self.unvalidated_images = 0.0
        self.validated_epoch, self.validated_progress = self.epoch, self.progress
