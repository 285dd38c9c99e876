"""Score the weights that a fine-tune starts from, so that a run that ends below them can say so."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from utils.core.logs import log
from utils.metrics.matching import Matches
from utils.training.run import Run
from utils.training.start_score import known_map, scoring_order
from utils.training.validation import validate

TIME_SHARE = 0.05  # of --time; once that is spent, no more images are scored


def score_start(run: Run, known_classes: Sequence[int]) -> None:
    """Call before the first step, while the averaged weights are still the start's. The schedule is not touched."""
    if not known_classes:
        return
    records = [run.val_records[index] for index in scoring_order(len(run.val_records))]
    if not any(class_id in known_classes for record in records for class_id in record.labels.classes.tolist()):
        return
    began = time.monotonic()
    allowed = TIME_SHARE * run.settings.time.seconds if run.settings.time else math.inf
    chunk = len(records)
    if run.settings.time:  # about a batch of pictures, of which a tiled image has several
        chunk = max(run.feed.batches.batch_size * len(records) // run.val_pictures, run.ranks.count)
    matches: list[Matches] = []
    while len(matches) < len(records):
        matches += validate(replace(run, val_records=records[len(matches) : len(matches) + chunk])).matches
        if run.ranks.highest(time.monotonic() - began)[0] >= allowed:
            break
    score = known_map(matches, run.learner.model.names, known_classes)
    run.state.total_validation_seconds += time.monotonic() - began
    if score is not None:
        run.state.start = {"classes": list(known_classes), "images": len(matches), "map50_95": score}
        log(
            f"The starting weights score mAP50-95 {score:.3f} on the classes that they know, "
            f"over {len(matches):,} of {len(records):,} val images at {run.settings.imgsz} px."
        )
