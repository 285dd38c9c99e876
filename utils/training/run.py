"""The parts of a run in progress."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import nn

from utils.devices.ranks import Ranks
from utils.reporting.results import METRIC_COLUMNS, loss_column
from utils.settings.training import Plan
from utils.tasks.loss_terms import LossTerm
from utils.training.clock import Clock
from utils.training.loader.feed import Feed
from utils.training.optimization.optimizer import peak_learning_rates
from utils.training.optimization.updater import WeightUpdater
from utils.training.parallel.memory import BatchSplitter
from utils.training.run_data import RunData
from utils.training.run_writer import RunWriter
from utils.training.state import RunState
from utils.training.validator import Validator


@dataclass(frozen=True)
class Run:
    plan: Plan
    data: RunData
    ranks: Ranks
    feed: Feed
    network: nn.Module  # the model under autocast, inside its DDP or DataParallel wrap if it has one
    losses: Sequence[LossTerm]
    updater: WeightUpdater
    validator: Validator  # of the averaged weights
    clock: Clock
    writer: RunWriter

    @property
    def state(self) -> RunState:
        return self.clock.state

    @cached_property
    def splitter(self) -> BatchSplitter:
        return BatchSplitter(self.network, may_split=not self.plan.sync_bn)

    def describe(self) -> str:
        plan = self.plan
        limits = [f"{plan.epochs} epochs"] if plan.epochs else []
        if plan.time:
            limits.append(str(plan.time))
        parameter_count = sum(parameter.numel() for parameter in self.updater.model.parameters())
        facts = [f"{parameter_count:,} parameters", f"{plan.imgsz} px", f"batch {plan.batch_size}"]
        facts.append(self.updater.precision)
        if self.ranks.count > 1:
            facts.append(f"DDP over {self.ranks.count} ranks")
        verb = "Resuming" if self.state.step else "Training"
        return f"{verb} in {self.writer.folder} for {' or '.join(limits)}: {', '.join(facts)}\n"

    def row(self, image_size: int, losses: Mapping[str, float], metrics: Mapping[str, Any] | None) -> dict[str, float]:
        """The present epoch's. `metrics` is None if it was not validated."""
        multiplier = self.clock.schedule.hyperparameters(self.state).lr_multiplier
        conv_lr, other_lr = (peak * multiplier for peak in peak_learning_rates(self.plan))
        row = {"epoch": self.state.epoch, "time": self.clock.elapsed(), "imgsz": image_size}
        row |= {"x/lr0": other_lr, "x/lr1": conv_lr}  # as YOLOv5 names them
        row |= {loss_column(name): loss for name, loss in losses.items()}
        if metrics:
            row |= {column: metrics[key] for key, column in METRIC_COLUMNS.items()}
        return row
