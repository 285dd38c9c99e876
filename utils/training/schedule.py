"""The recipe over time. Everything is a function of progress, from 0 to 1, so it scales with the run's length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from utils.core.geometry.boxes import areas
from utils.datasets.labels.records import Record
from utils.settings.training import Plan
from utils.training.loader.batches import Phase
from utils.training.state import RunState

GROWTH_ENDS = 0.35  # progress at which images reach their full size
LONGEST_WARMUP = 0.3  # of a run with SGD, whose warm-up is counted in epochs
ZOOM_STEPS = 8  # zoom is a multiple of 1/8, so that few batch shapes occur
SMALL_OBJECT = 6  # pixels; growth starts no lower than keeps three quarters of the objects this large
# Images trained on between two validations, for each val image. Matching runs on the CPU, so it weighs more beside
# a GPU.
TRAINED_PER_VALIDATED = {"cpu": 40, "mps": 50, "cuda": 100}
VALIDATION_SHARE = 0.04  # of a --time run so far; a validation that would go over it is left out, except the last
VALIDATION_OVERHEAD = 10  # a validation's fixed cost, in images
PATIENCE_SHARE, PATIENCE_EPOCHS = 0.4, 30  # by default a run stops when both have passed with no better mAP


class Hyperparameters(NamedTuple):
    """Those that change from step to step. They go to the device as one tensor."""

    lr_multiplier: float  # of the peak learning rates
    weight_decay: float  # the share that convolution weights lose in this step
    ema_weight: float  # of the live weights in the average
    batch_norm_momentum: float


def start_zoom(records: Sequence[Record], plan: Plan) -> float:
    """The share of `imgsz` that images grow from. It is raised where many objects would be too small."""
    sides = np.concatenate([np.sqrt(areas(record.labels.boxes_xyxy)) / max(record.size) for record in records])
    for_small_objects = SMALL_OBJECT / (np.percentile(sides, 25) * plan.imgsz)
    return float(min(max(for_small_objects, plan.start_size), 1))


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    steps_per_epoch: int
    first_zoom: float

    @property
    def total_steps(self) -> float:
        """Infinite where only the clock ends the run."""
        return self.plan.epochs * self.steps_per_epoch if self.plan.epochs else math.inf

    def progress_after(self, state: RunState, step_seconds: float, seconds_left: float) -> float:
        """Progress once the step just taken is counted: by steps or by the clock, whichever is further on."""
        by_steps = (state.step + 1) / self.total_steps
        if seconds_left == math.inf:
            return by_steps
        if seconds_left < step_seconds:
            return 1.0
        # What is left of the schedule is spread over what is left of the time, so a pause shortens no one phase.
        return max(by_steps, state.progress + (1 - state.progress) * step_seconds / (step_seconds + seconds_left))

    def phase(self, state: RunState, step: int) -> Phase:
        """For `step`, which may lie a little ahead of the state."""
        progress = max(state.progress, step / self.total_steps)
        zoom = self.first_zoom + (1 - self.first_zoom) * min(progress / GROWTH_ENDS, 1)
        zoom = max(math.floor(zoom * ZOOM_STEPS + 1e-9) / ZOOM_STEPS, self.first_zoom)
        return Phase(zoom, mixing=progress < 1 - self.plan.close_mosaic_share)

    def work_left(self, state: RunState) -> float:
        """The steps that --epochs still asks for, in units of a step at the present image size."""
        ahead = np.linspace(state.step, self.total_steps, 16).tolist()
        pixels = [self.phase(state, step).zoom ** 2 for step in ahead]
        return (self.total_steps - state.step) * sum(pixels) / len(pixels) / pixels[0]

    def hyperparameters(self, state: RunState) -> Hyperparameters:
        plan = self.plan
        share = max(state.step_share, 1 / self.total_steps)  # of the run, per step
        progress = min(state.progress + share / 2, 1)
        lr_multiplier = self._lr_multiplier(progress, state.step)
        # The average never remembers more than the last quarter of what has been run.
        memory = min(plan.ema, progress / 4)
        return Hyperparameters(
            lr_multiplier=lr_multiplier,
            weight_decay=min(plan.filter_decay * share, 0.01) * lr_multiplier,
            ema_weight=share / memory if share < memory else 1.0,
            # At first a plain mean, so that the made-up starting statistics leave no trace.
            batch_norm_momentum=max(1 / (state.step + 1), min(max(200 * share, 0.02), 0.3)),
        )

    def _lr_multiplier(self, progress: float, step: int) -> float:
        plan = self.plan

        def shaped(left: float) -> float:
            return (1 - math.cos(math.pi * left)) / 2 if plan.cos_lr else left

        if plan.optimizer == "SGD":
            warm = max((step + 1) / (plan.warmup_epochs * self.steps_per_epoch + 1), progress / LONGEST_WARMUP)
            return min(warm, 1) * (plan.lrf + (1 - plan.lrf) * shaped(1 - progress))
        warm = progress / plan.warmup if plan.warmup else 1
        left = min((1 - progress) / plan.cooldown, 1) if plan.cooldown else 1
        return min(warm, shaped(left))

    def validation_due(
        self, state: RunState, val_images: int, device_type: str, elapsed: float, expected_seconds: float
    ) -> bool:
        """Asked at the end of an epoch. Without --time it goes by counts alone, so that a run repeats exactly."""
        plan = self.plan
        waited = state.epoch - state.validated_epoch
        if plan.val_period:
            return waited >= plan.val_period
        if plan.patience and waited >= plan.patience:
            return True
        affordable = state.unvalidated_images >= TRAINED_PER_VALIDATED[device_type] * (val_images + VALIDATION_OVERHEAD)
        if plan.time and state.total_validation_seconds + expected_seconds > VALIDATION_SHARE * elapsed:
            return False
        # Just before the final validation, another would tell nothing.
        return affordable and 1 - state.progress > (state.progress - state.validated_progress) / 2

    def out_of_patience(self, state: RunState) -> bool:
        """Asked after a validation."""
        waited = state.epoch - state.best_epoch
        patience = self.plan.patience
        if patience is not None:
            return 0 < patience <= waited
        return waited >= PATIENCE_EPOCHS and state.progress - state.best_progress >= PATIENCE_SHARE
