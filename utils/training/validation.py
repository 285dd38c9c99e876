"""When a run scores its weights: to choose `best`, to keep --time, and for the report."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from models.importers.restore import open_checkpoint, restore_model
from utils.core.logs import log, warn
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Record
from utils.errors import LookonceError
from utils.inference.second_look import DETAIL, SecondLook
from utils.metrics.sample_curve import POINTS
from utils.metrics.suspects import LOWEST_CONFIDENCE
from utils.metrics.validation_result import ValidationResult
from utils.storage.run_folders import BEST
from utils.training.run import Run
from utils.training.start_score import scoring_order
from utils.training.time_budget import SAMPLE_SHARE
from utils.training.validator import Validator

CURVE_SHARE = 0.03  # of a run's time, for the points of its accuracy curve
CURVE_BATCH = 4  # small, so that the first point keeps to its time
# After a run, its training images are searched for suspect labels for this share of its time, or this long.
SUSPECTS_SHARE, SUSPECTS_SECONDS = 0.15, 5


def validate(run: Run) -> ValidationResult:
    """Score the averaged weights on all val images."""
    run.updater.check_health()
    run.ranks.copy_from_first(run.updater.ema_state)  # batch-norm statistics differ between ranks
    return run.validator.score(run.data.val)


def validator_of(run: Run, file: Path) -> Validator:
    """For weights that the run has saved, on this rank alone."""
    return replace(run.validator.alone(), model=restore_model(open_checkpoint(file), file))


def detailed_images(run: Run) -> ImageCache:
    """For the second look. They lie on the disk, as the memory holds the detector's."""
    cache, records = run.feed.images, [*run.data.train, *run.data.val]
    framing = cache.framing._replace(detail=DETAIL)
    if all(framing.long_side(record.size) == cache.framing.long_side(record.size) for record in records):
        return cache
    return ImageCache.for_training(framing, run.plan.cache_gb, processes=1, in_memory=False)


def shuffled(records: Sequence[Record]) -> list[Record]:
    return [records[index] for index in scoring_order(len(records))]


def time_a_sample(run: Run) -> None:
    """If it is due, tell the time budget what a validation will take. Each rank times a few batches of its share."""
    budget = run.clock.budget
    if not (budget and budget.sample_due(run.state)):
        return
    began, validator = time.monotonic(), run.validator.alone()
    allowed = SAMPLE_SHARE * budget.seconds
    records = list(run.data.val[run.ranks.rank :: run.ranks.count])
    Random(run.state.step).shuffle(records)

    timed = validator.score(records, seconds=0).records if records else []
    seconds = time.monotonic() - began
    rest = records[len(timed) :]
    # The first batch also sets the kernels up, so it counts only where a second would take too long.
    if rest and (seconds < allowed or not validator.cache.framing.tile):
        timed = validator.score(rest, allowed - seconds).records
        seconds = time.monotonic() - began - seconds
    per_input = seconds / max(validator.count_inputs(timed), 1)
    budget.note_validation(per_input * validator.count_inputs(records), run.state, full_size=run.clock.zoom == 1)
    run.state.total_validation_seconds += time.monotonic() - began


def add_to_curve(run: Run, result: ValidationResult | None = None) -> None:
    """For the report. A validation's `result` gives a point at no cost. With none, a point is scored if one is due."""
    if not run.writer.report:
        return
    curve, state = run.writer.report.curve, run.state
    epochs_done = state.step / run.clock.schedule.steps_per_epoch
    if result:
        curve.add(state.progress, epochs_done, [result.matches[index] for index in curve.order[: curve.image_count]])
        return
    if not curve.is_due(state.progress):
        return
    allowed = CURVE_SHARE * (run.clock.elapsed() + run.clock.seconds_left())
    if curve.seconds > allowed:
        return
    records = [run.data.val[index] for index in curve.order[: curve.image_count]]
    began = time.monotonic()
    seconds = math.inf if curve.seconds else allowed / (POINTS - 1)
    validator = replace(run.validator.alone(), batch_size=CURVE_BATCH)
    curve.add(state.progress, epochs_done, validator.score(records, seconds).matches)
    curve.seconds += time.monotonic() - began
    state.total_validation_seconds += time.monotonic() - began


def finish_report(run: Run, look: SecondLook | None) -> None:
    """Once a run has finished. The weights are saved by then, so a failure here is only a warning."""
    if not (run.writer.report and run.state.is_complete):
        return
    try:
        validator = validator_of(run, run.writer.folder / BEST)
        if run.writer.report.best is None:  # `best` is from before a resume
            run.writer.report.best = validator.score(run.data.val)
        scoring = replace(validator.scoring, conf_thres=max(validator.scoring.conf_thres, LOWEST_CONFIDENCE))
        seconds = max(SUSPECTS_SHARE * run.state.seconds, SUSPECTS_SECONDS)
        validator = replace(validator, scoring=scoring)
        on_training = validator.score(shuffled(run.data.train), seconds / 2 if look else seconds)
        if look:
            (on_training,) = validator.looked_at(on_training, [look], detailed_images(run))
        run.writer.report.finish(on_training)
    except LookonceError as error:
        warn(f"the weights are saved, but the report is not finished: {error}")
        return
    if run.plan.time:
        log(f"The report took {run.clock.elapsed() - run.state.seconds:.0f} s more, which --time does not count.")
