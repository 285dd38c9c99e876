"""The parts of a run in progress, and its clock."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from utils.devices.ranks import Ranks
from utils.labels.records import Record
from utils.reporting.results import HEADER
from utils.settings.schema import TrainSettings
from utils.training.loader.feed import Feed
from utils.training.optimization.learner import Learner
from utils.training.parallel.memory import Splitter
from utils.training.recorder import Recorder
from utils.training.schedule import Schedule
from utils.training.state import RunState
from utils.training.time_budget import SETTLING_STEPS, TimeBudget


@dataclass(frozen=True)
class Run:
    settings: TrainSettings
    device: torch.device
    ranks: Ranks
    feed: Feed
    val_records: Sequence[Record]
    network: nn.Module  # the model under autocast, inside its DDP or DataParallel wrap if it has one
    splitter: Splitter
    learner: Learner
    schedule: Schedule
    state: RunState
    recorder: Recorder
    began: float  # on the monotonic clock, as if the run had never been interrupted

    def elapsed(self) -> float:
        return time.monotonic() - self.began

    @cached_property
    def val_pictures(self) -> int:
        """With tiles, several for each image."""
        framing = self.feed.batches.augmenter.cache.framing
        return sum(framing.passes(record.size) for record in self.val_records)

    @cached_property
    def budget(self) -> TimeBudget | None:
        """None without --time."""
        if self.settings.time is None:
            return None
        return TimeBudget(self.settings.time.seconds, self.elapsed(), self.val_pictures / self.feed.batches.batch_size)

    @property
    def at_full_size(self) -> bool:
        return self.schedule.phase(self.state, self.state.step).zoom == 1

    def describe(self) -> str:
        settings, model = self.settings, self.learner.model
        length = " or ".join(
            filter(None, [f"{settings.epochs} epochs" if settings.epochs else "", str(settings.time or "")])
        )
        return (
            f"{'Resuming' if self.state.step else 'Training'} in {self.recorder.folder} for {length}: "
            f"{sum(each.numel() for each in model.parameters()):,} parameters, {settings.imgsz} px, "
            f"batch {settings.batch_size}, {self.learner.precision}"
            f"{f', DDP over {self.ranks.count} ranks' if self.ranks.count > 1 else ''}\n\n{HEADER}"
        )

    def count_step(self, progress: float, seconds: float, data_seconds: float) -> None:
        state = self.state
        state.total_data_seconds += data_seconds
        state.total_step_seconds += seconds - data_seconds
        state.unvalidated_images += self.feed.batches.batch_size * self.schedule.phase(state, state.step).zoom ** 2
        state.step += 1
        state.step_share, state.progress = progress - state.progress, progress
        # A new shape's first step can take a hundred times the rest, while kernels are chosen. That is not the pace.
        pace = state.step_seconds or seconds
        settled = 0.9 * pace + 0.1 * min(seconds, 2 * pace)
        state.step_seconds = settled if state.step > SETTLING_STEPS else min(pace, seconds)

    def training_seconds_left(self) -> float:
        """What --time leaves for steps, once the final validation and saving are allowed for."""
        return self.budget.left_for_steps(self.state, self.elapsed()) if self.budget else math.inf

    def validation_due(self) -> bool:
        expected = self.budget.expected_validation(self.state) if self.budget else 0
        due = self.schedule.validation_due(self.state, self.val_pictures, self.device.type, self.elapsed(), expected)
        # Even with --val-period, one that does not fit before the last would overrun --time.
        due_anywhere, too_late = self.ranks.highest(due, expected > self.training_seconds_left())
        return bool(due_anywhere) and not too_late

    def count_validation(self, seconds: float) -> None:
        self.state.count_validation(seconds)
        if self.budget:
            self.budget.note_validation(seconds, self.state, self.at_full_size)

    def seconds_left(self) -> float:
        """An estimate, for people."""
        by_clock = (self.budget.seconds if self.budget else math.inf) - self.elapsed()
        by_steps = self.schedule.work_left(self.state) * self.state.step_seconds if self.settings.epochs else math.inf
        return max(min(by_clock, by_steps), 0)
