"""Score a model in training as val.py would."""

import time
from collections.abc import Sequence
from random import Random

from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, restore_model
from utils.core.instances import Instances
from utils.datasets.cache import ImageCache
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.predictor import PredictOptions, Predictor
from utils.labels.records import Record
from utils.metrics.evaluate import predict_records, training_nms, validation_result
from utils.metrics.matching import match
from utils.metrics.validation_result import ValidationResult
from utils.storage.run_folders import BEST
from utils.training.reporter import Reporter
from utils.training.run import Run
from utils.training.time_budget import SAMPLE_SHARE

SEEN_PICTURES = 64  # training images that are scored at the end, to measure overfitting


def validate(run: Run) -> ValidationResult:
    """The averaged weights. Each rank takes its share of the images."""
    run.learner.check_health()
    run.ranks.copy_from_first(run.learner.ema_state)  # batch-norm statistics differ between ranks
    records = run.val_records[run.ranks.rank :: run.ranks.count]
    found = _detect(run, run.learner.ema, records)
    limit = run.settings.val.max_scored
    shares = run.ranks.gather([(each, match(each, record, limit)) for each, record in zip(found, records, strict=True)])
    rows = [shares[index % len(shares)][index // len(shares)] for index in range(len(run.val_records))]
    return ValidationResult(
        run.learner.model.names, run.val_records, [row[0] for row in rows], [row[1] for row in rows]
    )


def time_a_sample(run: Run) -> None:
    """Tell the time budget what a validation will take, from a few batches. Each rank times its own share."""
    assert run.budget
    began = time.monotonic()
    records = run.val_records[run.ranks.rank :: run.ranks.count]
    predictor, options, cache, batch_size = _detection_parts(run, run.learner.ema)
    batches = predictor.batches([record.size for record in records], options, batch_size)
    Random(run.state.step).shuffle(batches)

    def pictures(chosen: Sequence[Record]) -> int:
        return sum(cache.framing.passes(record.size) for record in chosen)

    timings: list[tuple[float, int]] = []  # the seconds and the pictures of each batch
    for indices in batches:
        batch, batch_began = [records[index] for index in indices], time.monotonic()
        validation_result(predictor.card.names, batch, predict_records(predictor, batch, options, cache, batch_size))
        timings.append((time.monotonic() - batch_began, pictures(batch)))
        if time.monotonic() - began > SAMPLE_SHARE * run.budget.seconds and (len(timings) > 1 or cache.framing.tile):
            break
    warm = timings[1:] or timings  # the first batch also sets the kernels up
    per_picture = sum(seconds for seconds, _ in warm) / max(sum(count for _, count in warm), 1)
    run.budget.note_validation(per_picture * pictures(records), run.state, run.at_full_size)
    run.state.total_validation_seconds += time.monotonic() - began


def finish_report(run: Run, reporter: Reporter, train_records: Sequence[Record]) -> None:
    names, best = run.learner.model.names, run.recorder.folder / BEST
    limit = run.settings.val.max_scored
    if reporter.best is None:  # `best` is from before a resume
        found = _detect(run, restore_model(open_checkpoint(best), best), run.val_records)
        reporter.best = validation_result(names, run.val_records, found, limit)
    count = max(SEEN_PICTURES * len(run.val_records) // run.val_pictures, 2)
    seen = train_records[:: max(len(train_records) // count, 1)][:count]
    reporter.finish(validation_result(names, seen, _detect(run, run.learner.ema, seen), limit).metrics["map50_95"])


def _detect(run: Run, model: DetectionModel, records: Sequence[Record]) -> list[Instances]:
    predictor, options, cache, batch_size = _detection_parts(run, model)
    return predict_records(predictor, records, options, cache, batch_size)


def _detection_parts(run: Run, model: DetectionModel) -> tuple[Predictor, PredictOptions, ImageCache, int]:
    batches, scoring = run.feed.batches, run.settings.val
    cache = batches.augmenter.cache
    backend = TorchBackend.of(model, run.settings.imgsz, run.device)
    options = PredictOptions(cache.framing, training_nms(scoring), augment=scoring.augment)
    return Predictor(backend, backend.card, run.recorder.folder), options, cache, batches.batch_size // run.ranks.count
