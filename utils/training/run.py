"""The parts of a run in progress, and its clock."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from models.detector import DetectionModel
from utils.core.logs import log
from utils.datasets.labels.records import Record
from utils.devices.cudnn import Autotuner
from utils.devices.ranks import Ranks
from utils.reporting.epoch_table import EpochTable, epoch_row
from utils.settings.schema import TrainSettings
from utils.tasks.task import Criterion
from utils.training.loader.feed import Feed
from utils.training.optimization.updater import WeightUpdater
from utils.training.parallel.graphs import GraphedStep, Step
from utils.training.parallel.memory import BatchSplitter
from utils.training.parallel.network import MixedPrecision
from utils.training.report_writer import ReportWriter
from utils.training.run_writer import RunWriter
from utils.training.schedule import Schedule
from utils.training.state import RunState
from utils.training.teacher.keeping import Keeper
from utils.training.time_budget import SETTLING_STEPS, TimeBudget
from utils.training.validator import Validator

LINE_SECONDS = 5  # short epochs do not each get a line in the terminal


@dataclass(frozen=True)
class Run:
    settings: TrainSettings
    folder: Path
    device: torch.device
    ranks: Ranks
    feed: Feed
    val_records: Sequence[Record]
    model: DetectionModel
    network: nn.Module  # the model under autocast, inside its DDP or DataParallel wrap if it has one
    criterion: Criterion
    keeper: Keeper | None  # with --keep-classes
    validator: Validator  # of the averaged weights
    splitter: BatchSplitter
    autotuner: Autotuner
    updater: WeightUpdater
    schedule: Schedule
    state: RunState
    table: EpochTable
    writer: RunWriter
    report: ReportWriter | None  # only the first rank has one, and none with --noplots
    began: float  # on the monotonic clock, as if the run had never been interrupted

    @property
    def batch_size(self) -> int:
        """Over all ranks."""
        assert self.settings.batch_size is not None
        return self.settings.batch_size

    @cached_property
    def val_inputs(self) -> int:
        return self.validator.count_inputs(self.val_records)

    @cached_property
    def budget(self) -> TimeBudget | None:
        """None without --time."""
        duration = self.settings.time
        if duration is None:
            return None
        return TimeBudget(duration.seconds, self.elapsed(), self.val_inputs / self.batch_size)

    @property
    def zoom(self) -> float:
        """The present share of the full image size."""
        return self.schedule.phase(self.state, self.state.step).zoom

    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def describe(self) -> str:
        settings = self.settings
        limits = []
        if settings.epochs:
            limits.append(f"{settings.epochs} epochs")
        if settings.time:
            limits.append(str(settings.time))
        parameter_count = sum(parameter.numel() for parameter in self.model.parameters())
        facts = [f"{parameter_count:,} parameters", f"{settings.imgsz} px", f"batch {self.batch_size}"]
        facts.append(self.updater.precision)
        if self.ranks.count > 1:
            facts.append(f"DDP over {self.ranks.count} ranks")
        verb = "Resuming" if self.state.step else "Training"
        return f"{verb} in {self.folder} for {' or '.join(limits)}: {', '.join(facts)}\n\n{self.table.header()}"

    def as_graph_if_asked(self, step: Step) -> Step:
        """--cuda-graphs works only on a single GPU."""
        if self.settings.cuda_graphs and self.device.type == "cuda" and isinstance(self.network, MixedPrecision):
            return GraphedStep(step, reset=self.network.zero_grad)
        return step

    def sum_over_ranks(self, sums: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Add up some named scalars, in one all-reduce."""
        if self.ranks.count == 1:
            return sums
        totals = self.ranks.total(torch.stack(list(sums.values())))
        return dict(zip(sums, totals.unbind(), strict=True))

    def row(self, image_size: int, losses: Mapping[str, float], metrics: Mapping[str, Any] | None) -> dict[str, float]:
        """The present epoch's. `metrics` is None if it was not validated."""
        state = self.state
        multiplier = self.schedule.hyperparameters(state).lr_multiplier
        conv_lr, other_lr = (peak * multiplier for peak in self.updater.peak_learning_rates())
        return epoch_row(state.epoch, self.elapsed(), image_size, (conv_lr, other_lr), losses, metrics)

    def record_epoch(self, row: dict[str, float], is_validated: bool) -> None:
        """Add a row to the results, and print it."""
        rows = self.state.rows
        if is_validated or not rows or row["time"] // LINE_SECONDS > rows[-1]["time"] // LINE_SECONDS:
            log(self.table.line(row, self.seconds_left()))
        self.writer.add_row(row)

    def count_step(self, progress: float, seconds: float, data_seconds: float) -> None:
        state = self.state
        state.total_data_seconds += data_seconds
        state.total_step_seconds += seconds - data_seconds
        state.unvalidated_images += self.batch_size * self.zoom**2
        state.step += 1
        state.step_share = progress - state.progress
        state.progress = progress
        # A new shape's first step can take a hundred times the rest, while kernels are chosen. The mean ignores that.
        mean = state.step_seconds or seconds
        if state.step > SETTLING_STEPS:
            state.step_seconds = 0.9 * mean + 0.1 * min(seconds, 2 * mean)
        else:
            state.step_seconds = min(mean, seconds)

    def training_seconds_left(self) -> float:
        """What --time leaves for steps, once the final validation and saving are allowed for."""
        return self.budget.left_for_steps(self.state, self.elapsed()) if self.budget else math.inf

    def validation_due(self) -> bool:
        expected = self.budget.expected_validation(self.state) if self.budget else 0
        due = self.schedule.validation_due(self.state, self.val_inputs, self.device.type, self.elapsed(), expected)
        # Even with --val-period, one that does not fit before the last would overrun --time.
        due_anywhere, too_late = self.ranks.highest(due, expected > self.training_seconds_left())
        return bool(due_anywhere) and not too_late

    def count_validation(self, seconds: float) -> None:
        self.state.count_validation(seconds)
        if self.budget:
            self.budget.note_validation(seconds, self.state, full_size=self.zoom == 1)

    def seconds_left(self) -> float:
        """An estimate, for people."""
        by_clock = (self.budget.seconds if self.budget else math.inf) - self.elapsed()
        by_steps = self.schedule.work_left(self.state) * self.state.step_seconds if self.settings.epochs else math.inf
        return max(min(by_clock, by_steps), 0)
