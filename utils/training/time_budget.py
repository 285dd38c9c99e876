"""Keep --time: set aside what the last validation will take, and say what overran if the time was not kept."""

from dataclasses import dataclass

from utils.core.logs import warn
from utils.training.state import RunState

SETTLING_STEPS = 5  # the first steps are slow, while kernels are chosen
SAVING_SECONDS = 0.8  # for the last save, and for Python to exit
SAFETY_FACTOR = 1.1
LARGEST_RESERVE = 0.75  # of the time that is left when training begins
TOLERANCE = 0.1  # of --time; a longer overrun is explained
# A sample of the val images is timed at this progress, and also at the start if validation looks costly.
LATE_SAMPLE, COSTLY_SHARE = 0.7, 0.1
SAMPLE_SHARE = 0.01  # of --time, for each sample
CHANGED_SPEED = 1.3  # steps that are this much slower or faster mean that the machine's load has changed


@dataclass
class TimeBudget:
    seconds: float
    training_began: float  # seconds into the run
    val_batches: float  # how many training batches the val images would fill
    _validation_seconds: float | None = None  # as last measured
    _measured_at: float = 0.0  # progress
    _step_seconds_then: float | None = None  # None while images grow, as steps then slow down by themselves

    def expected_validation(self, state: RunState) -> float:
        if self._validation_seconds is None:  # a validated image is taken to cost as much as a trained one
            return state.step_seconds * self.val_batches if state.step >= SETTLING_STEPS else 0
        slowdown = state.step_seconds / self._step_seconds_then if self._step_seconds_then else 1
        if 1 / CHANGED_SPEED < slowdown < CHANGED_SPEED:
            return self._validation_seconds
        return self._validation_seconds * slowdown

    def left_for_steps(self, state: RunState, elapsed: float) -> float:
        reserve = min(SAFETY_FACTOR * self.expected_validation(state), self._largest_reserve())
        return self.seconds - elapsed - reserve - SAVING_SECONDS

    def sample_due(self, state: RunState) -> bool:
        if state.progress >= LATE_SAMPLE:
            return self._validation_seconds is None or self._measured_at < LATE_SAMPLE / 2
        if self._validation_seconds is not None or (state.step < SETTLING_STEPS and state.progress < COSTLY_SHARE):
            return False
        return state.step_seconds * self.val_batches > COSTLY_SHARE * self.seconds

    def note_validation(self, seconds: float, state: RunState, full_size: bool) -> None:
        """`seconds` is for all the val images, whether it was measured on them or on a sample."""
        if self._validation_seconds is None and seconds > self.seconds / 2 and not state.finished:
            outcome = "over half of --time"
            if seconds > self._largest_reserve():
                outcome = "more than --time has room for"
            warn(f"the last validation will take about {seconds:.0f} s, which is {outcome}.")
        self._validation_seconds, self._measured_at = seconds, state.progress
        self._step_seconds_then = state.step_seconds if full_size else None

    def _largest_reserve(self) -> float:
        return LARGEST_RESERVE * max(self.seconds - self.training_began, 0)


def overrun_message(state: RunState, budget_seconds: float, tiled: bool) -> str | None:
    """What took the time, and how to cut that down. None if --time was kept."""
    if state.seconds <= budget_seconds * (1 + TOLERANCE):
        return None
    steps = state.total_step_seconds + state.total_data_seconds
    start_up = state.seconds - steps - state.total_validation_seconds
    less_to_validate = "fewer val images, or a larger --tile" if tiled else "fewer val images, or a smaller --imgsz"
    causes = [
        (state.total_validation_seconds, "Validation", f"To shorten it, use {less_to_validate}"),
        (start_up, "Start-up, with reading and decoding the data,", "--time must be longer than that"),
    ]
    if state.step <= SETTLING_STEPS:  # else the steps were fitted to the time
        smaller_steps = "To shorten them, use a smaller --imgsz, --batch-size or --cfg"
        causes.append((steps, "The first training steps", smaller_steps))
    seconds, cause, fix = max(causes)
    return (
        f"the run took {state.seconds:.0f} s, and so overran its --time of {budget_seconds:g} s. "
        f"{cause} took {seconds:.0f} s. {fix}."
    )
