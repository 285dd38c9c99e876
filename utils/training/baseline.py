"""Score the weights that a fine-tune starts from, and keep them as `best` if the run ends below them."""

import math
import time
from collections.abc import Sequence

import numpy as np

from utils.core.logs import log
from utils.datasets.labels.records import all_labels
from utils.storage.run_folders import RIVAL
from utils.training.run import Run
from utils.training.start_score import known_map
from utils.training.validation import shuffled, validator_of

TIME_SHARE = 0.05  # of --time; no more images are scored than fit in that


def score_start(run: Run, known_classes: Sequence[int]) -> None:
    """Call before the first step, while the averaged weights are still the pretrained ones."""
    records = shuffled(run.data.val)
    if not (known_classes and np.isin(all_labels(records).classes, known_classes).any()):
        return
    began, duration = time.monotonic(), run.plan.time
    result = run.validator.score(records, TIME_SHARE * duration.seconds if duration else math.inf)
    score = known_map(result.matches, result.names, known_classes)
    run.state.total_validation_seconds += time.monotonic() - began
    if score is None:
        return
    run.state.start = {"classes": list(known_classes), "images": len(result.records), "map50_95": score}
    log(
        f"The starting weights score mAP50-95 {score:.3f} on the classes that they know, "
        f"over {len(result.records):,} of {len(records):,} val images at {run.plan.imgsz} px."
    )
    # Weights that lack a class are no answer to this run, and those that saw the val images would win unfairly.
    if len(known_classes) == len(result.names) and not run.data.seen.trained_among(run.data.val):
        run.writer.save_rival()


def keep_start_if_better(run: Run) -> None:
    """At a run's end. A sample of the val images may speak for the start, but only all of them decide."""
    state, file = run.state, run.writer.folder / RIVAL
    best = state.start.get("best_map50_95")
    if best is None or best >= state.start["map50_95"] or not (run.ranks.is_first and file.exists()):
        return
    began = time.monotonic()
    result = validator_of(run, file).score(run.data.val)
    scores = {"map50_95": result.metrics["map50_95"], "best_map50_95": state.best["map50_95"]}
    state.start |= {"images": len(result.records), **scores}
    if scores["map50_95"] > scores["best_map50_95"]:
        run.writer.save_rival_as_best(result)
    state.total_validation_seconds += time.monotonic() - began
