"""How far a run has come, how long it has left, and when it validates."""

import math
import time

from utils.devices.ranks import Ranks
from utils.training.plan import look_seconds
from utils.training.schedule import Schedule
from utils.training.state import RunState
from utils.training.time_budget import SETTLING_STEPS, TimeBudget


class Clock:
    def __init__(self, schedule: Schedule, state: RunState, ranks: Ranks, started: float, val_inputs: int) -> None:
        """`started` is this launch's monotonic time. `val_inputs` counts the val images, or their tiles."""
        self.schedule = schedule
        self.state = state
        self.budget: TimeBudget | None = None  # with --time, once the steps begin
        self._ranks = ranks
        self._began = started - state.seconds  # as if the run had never been interrupted
        self._val_inputs = val_inputs

    @property
    def zoom(self) -> float:
        """The present share of the full image size."""
        return self.schedule.phase(self.state, self.state.step).zoom

    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def begin_steps(self, is_gpu: bool) -> None:
        plan = self.schedule.plan
        if plan.time:
            state, seconds = self.state, plan.time.seconds
            state.look_seconds = state.look_seconds or look_seconds(plan, seconds - self.elapsed(), is_gpu)
            self.budget = TimeBudget(seconds - state.look_seconds, self.elapsed(), self._val_inputs / plan.batch_size)

    def count_step(self, seconds: float, data_seconds: float, wants_to_stop: bool) -> bool:
        """Returns whether any rank wants to stop. Ranks have their own clocks and signals, but must decide alike."""
        state = self.state
        progress = self.schedule.progress_after(state, seconds, self._left_for_steps())
        progress, stop_anywhere = self._ranks.highest(progress, wants_to_stop)
        state.total_data_seconds += data_seconds
        state.total_step_seconds += seconds - data_seconds
        state.unvalidated_images += self.schedule.plan.batch_size * self.zoom**2
        state.step += 1
        state.step_share = progress - state.progress
        state.progress = progress
        # A new shape's first step can take a hundred times the rest, while kernels are chosen. The mean ignores that.
        mean = state.step_seconds or seconds
        if state.step > SETTLING_STEPS:
            state.step_seconds = 0.9 * mean + 0.1 * min(seconds, 2 * mean)
        else:
            state.step_seconds = min(mean, seconds)
        return bool(stop_anywhere)

    def epoch_ends(self) -> bool:
        return self.state.step % self.schedule.steps_per_epoch == 0 or self.state.progress >= 1

    def validation_due(self, device_type: str) -> bool:
        expected = self.budget.expected_validation(self.state) if self.budget else 0
        due = self.schedule.validation_due(self.state, self._val_inputs, device_type, self.elapsed(), expected)
        # Even with --val-period, one that does not fit before the last would overrun --time.
        due_anywhere, too_late = self._ranks.highest(due, expected > self._left_for_steps())
        return bool(due_anywhere) and not too_late

    def count_validation(self, seconds: float) -> None:
        self.state.count_validation(seconds)
        if self.budget:
            self.budget.note_validation(seconds, self.state, full_size=self.zoom == 1)

    def seconds_left(self) -> float:
        """An estimate, for people."""
        by_clock = (self.budget.seconds + self.state.look_seconds if self.budget else math.inf) - self.elapsed()
        by_steps = math.inf
        if self.schedule.plan.epochs:
            by_steps = self.schedule.work_left(self.state) * self.state.step_seconds
        return max(min(by_clock, by_steps), 0)

    def _left_for_steps(self) -> float:
        """What --time leaves, once the final validation and saving are allowed for."""
        return self.budget.left_for_steps(self.state, self.elapsed()) if self.budget else math.inf
