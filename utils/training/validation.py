"""Score a model in training as val.py would."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, restore_model
from utils.core.instances import Instances
from utils.core.logs import log, progress_bar, quiet, warn
from utils.errors import LookonceError
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.predictor import PredictOptions, Predictor
from utils.labels.records import Record
from utils.metrics.evaluate import predict_records, training_nms, validation_result
from utils.metrics.matching import match
from utils.metrics.sample_curve import POINTS
from utils.metrics.suspects import LOWEST_CONFIDENCE
from utils.metrics.validation_result import ValidationResult
from utils.storage.run_folders import BEST
from utils.training.run import Run
from utils.training.start_score import scoring_order
from utils.training.time_budget import SAMPLE_SHARE

CURVE_SHARE = 0.03  # of a run's time, for the points of its accuracy curve
CURVE_CHUNK = 4  # images between two looks at the clock
# After a run, its training images are searched for suspect labels for this share of its time, or this long.
SUSPECTS_SHARE, SUSPECTS_SECONDS = 0.15, 30
SUSPECTS_CHUNK = 32  # inputs to the network


def validate(run: Run, records: Sequence[Record] | None = None) -> ValidationResult:
    """Score the averaged weights on `records`, or on all val images. Each rank takes its share of them."""
    if records is None:
        records = run.val_records
    ranks, scoring = run.ranks, run.settings.val
    run.updater.check_health()
    ranks.copy_from_first(run.updater.ema_state)  # batch-norm statistics differ between ranks
    own_records = records[ranks.rank :: ranks.count]
    own_found = _detect(run, run.updater.ema, own_records)
    own_pairs = []
    for found, record in zip(own_found, own_records, strict=True):
        own_pairs.append((found, match(found, record, scoring.max_scored, run.task)))
    pairs_by_rank = ranks.gather(own_pairs)
    pairs = [pairs_by_rank[index % ranks.count][index // ranks.count] for index in range(len(records))]
    all_found, all_matches = [found for found, _ in pairs], [matches for _, matches in pairs]
    return ValidationResult(run.model.names, records, all_found, all_matches, run.task)


def time_a_sample(run: Run) -> None:
    """Tell the time budget what a validation will take, from a few batches. Each rank times its own share."""
    assert run.budget
    began = time.monotonic()
    records = run.val_records[run.ranks.rank :: run.ranks.count]
    predictor, options = _predictor(run, run.updater.ema)
    batch_size = run.batch_size // run.ranks.count
    batches = predictor.batches([record.size for record in records], options, batch_size)
    Random(run.state.step).shuffle(batches)

    def count_inputs(chosen: Sequence[Record]) -> int:
        return sum(run.framing.passes(record.size) for record in chosen)

    timings: list[tuple[float, int]] = []  # the seconds and the network inputs of each batch
    for indices in batches:
        batch = [records[index] for index in indices]
        batch_began = time.monotonic()
        found = predict_records(predictor, batch, options, run.cache, batch_size)
        validation_result(run.model.names, batch, found, task=run.task)
        timings.append((time.monotonic() - batch_began, count_inputs(batch)))
        has_enough = len(timings) > 1 or run.framing.tile
        if has_enough and time.monotonic() - began > SAMPLE_SHARE * run.budget.seconds:
            break
    warm = timings[1:] or timings  # the first batch also sets the kernels up
    per_input = sum(seconds for seconds, _ in warm) / max(sum(count for _, count in warm), 1)
    run.budget.note_validation(per_input * count_inputs(records), run.state, full_size=run.zoom == 1)
    run.state.total_validation_seconds += time.monotonic() - began


def add_to_curve(run: Run, result: ValidationResult | None = None) -> None:
    """For the report. A validation's `result` gives a point at no cost. With none, a point is scored if one is due."""
    if not run.report:
        return
    curve, state = run.report.curve, run.state
    epochs_done = state.step / run.schedule.steps_per_epoch
    if result:
        curve.add(state.progress, epochs_done, [result.matches[index] for index in curve.order[: curve.image_count]])
        return
    if not curve.is_due(state.progress):
        return
    allowed = CURVE_SHARE * (run.elapsed() + run.seconds_left())
    if curve.seconds > allowed:
        return
    records = [run.val_records[index] for index in curve.order[: curve.image_count]]
    began = time.monotonic()
    seconds = math.inf if curve.seconds else allowed / (POINTS - 1)
    curve.add(state.progress, epochs_done, _score_for(run, run.updater.ema, records, CURVE_CHUNK, seconds).matches)
    curve.seconds += time.monotonic() - began
    state.total_validation_seconds += time.monotonic() - began


def finish_report(run: Run, train_records: Sequence[Record]) -> None:
    """Once a run has finished. The weights are saved by then, so a failure here is only a warning."""
    if not (run.report and run.state.finished):
        return
    try:
        best = restore_model(open_checkpoint(run.folder / BEST), run.folder / BEST)
        if run.report.best is None:  # `best` is from before a resume
            run.report.best = _score(run, best, run.val_records)
        shuffled = [train_records[index] for index in scoring_order(len(train_records))]
        chunk = max(SUSPECTS_CHUNK * len(run.val_records) // run.val_inputs, 1)
        seconds = max(SUSPECTS_SHARE * run.state.seconds, min(SUSPECTS_SECONDS, run.state.seconds))
        run.report.finish(_score_for(run, best, shuffled, chunk, seconds, LOWEST_CONFIDENCE))
    except LookonceError as error:
        warn(f"the weights are saved, but the report is not finished: {error}")
        return
    if run.settings.time:
        log(f"The report took {run.elapsed() - run.state.seconds:.0f} s more, which --time does not count.")


def _score_for(
    run: Run, model: DetectionModel, records: Sequence[Record], chunk: int, seconds: float, conf_thres: float = 0
) -> ValidationResult:
    """As many of the first records as can be scored in that time, and one chunk at least. On this rank alone."""
    began = time.monotonic()
    predictor, options = _predictor(run, model)
    options = replace(options, nms=replace(options.nms, conf_thres=max(conf_thres, run.settings.val.conf_thres)))
    found: list[Instances] = []
    for first in progress_bar(range(0, len(records), chunk), desc="For the report", delay=1):
        with quiet(True):  # it has a progress bar of its own
            batch_size = run.batch_size // run.ranks.count
            found += predict_records(predictor, records[first : first + chunk], options, run.cache, batch_size)
        if (time.monotonic() - began) * (len(found) + chunk) / len(found) > seconds:
            break
    return validation_result(model.names, records[: len(found)], found, run.settings.val.max_scored, run.task)


def _score(run: Run, model: DetectionModel, records: Sequence[Record]) -> ValidationResult:
    """On this rank alone."""
    scoring = run.settings.val
    return validation_result(model.names, records, _detect(run, model, records), scoring.max_scored, run.task)


def _detect(run: Run, model: DetectionModel, records: Sequence[Record]) -> list[Instances]:
    predictor, options = _predictor(run, model)
    return predict_records(predictor, records, options, run.cache, run.batch_size // run.ranks.count)


def _predictor(run: Run, model: DetectionModel) -> tuple[Predictor, PredictOptions]:
    scoring = run.settings.val
    backend = TorchBackend.of(model, run.settings.imgsz, run.device)
    if run.feed.features:
        backend.cached_tokens = run.feed.features.cache.of_input
    options = PredictOptions(
        run.framing, replace(training_nms(scoring), classes=run.scored_classes), augment=scoring.augment
    )
    return Predictor(backend, backend.card, run.folder), options
