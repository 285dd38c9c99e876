"""Score a model in training as val.py would."""

import time
from collections.abc import Sequence
from random import Random

from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, restore_model
from utils.core.instances import Instances
from utils.core.logs import log, warn
from utils.errors import LookonceError
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.predictor import PredictOptions, Predictor
from utils.labels.records import Record
from utils.metrics.evaluate import predict_records, training_nms, validation_result
from utils.metrics.matching import match
from utils.metrics.validation_result import ValidationResult
from utils.storage.run_folders import BEST
from utils.training.run import Run
from utils.training.time_budget import SAMPLE_SHARE

SCORED_TRAINING_IMAGES = 64  # at the end of a run, to measure overfitting; fewer with tiles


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


def finish_report(run: Run, train_records: Sequence[Record]) -> None:
    """Once a run has finished. The weights are saved by then, so a failure here is only a warning."""
    if not (run.report and run.state.finished):
        return
    try:
        if run.report.best is None:  # `best` is from before a resume
            path = run.folder / BEST
            run.report.best = _score(run, restore_model(open_checkpoint(path), path), run.val_records)
        count = max(SCORED_TRAINING_IMAGES * len(run.val_records) // run.val_inputs, 2)
        spacing = max(len(train_records) // count, 1)
        on_training_images = _score(run, run.updater.ema, train_records[::spacing][:count])
        run.report.finish(on_training_images.metrics["map50_95"])
    except LookonceError as error:
        warn(f"the weights are saved, but the report is not finished: {error}")
        return
    if run.settings.time:
        log(f"The report took {run.elapsed() - run.state.seconds:.0f} s more, which --time does not count.")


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
    options = PredictOptions(run.framing, training_nms(scoring), augment=scoring.augment)
    return Predictor(backend, backend.card, run.folder), options
