"""Score the weights that a fine-tune starts from, so that a run that ends below them can say so."""

import math
import time
from collections.abc import Sequence

import numpy as np

from utils.core.logs import log
from utils.labels.records import all_labels
from utils.metrics.matching import Matches
from utils.training.run import Run
from utils.training.start_score import known_map, scoring_order
from utils.training.validation import validate

TIME_SHARE = 0.05  # of --time; once that is spent, no more images are scored


def score_start(run: Run, known_classes: Sequence[int]) -> None:
    """Call before the first step, while the averaged weights are still the pretrained ones."""
    if not known_classes:
        return
    records = [run.val_records[index] for index in scoring_order(len(run.val_records))]
    if not np.isin(all_labels(records).classes, known_classes).any():
        return
    began = time.monotonic()
    allowed, chunk = math.inf, len(records)
    duration = run.settings.time
    if duration:
        allowed = TIME_SHARE * duration.seconds
        # About one batch for the network, which gets several inputs from a tiled image.
        chunk = max(run.batch_size * len(records) // run.val_inputs, run.ranks.count)
    matches: list[Matches] = []
    for first in range(0, len(records), chunk):
        matches += validate(run, records[first : first + chunk]).matches
        if run.ranks.highest(time.monotonic() - began)[0] >= allowed:
            break
    score = known_map(matches, run.model.names, known_classes)
    run.state.total_validation_seconds += time.monotonic() - began
    if score is not None:
        run.state.start = {"classes": list(known_classes), "images": len(matches), "map50_95": score}
        log(
            f"The starting weights score mAP50-95 {score:.3f} on the classes that they know, "
            f"over {len(matches):,} of {len(records):,} val images at {run.settings.imgsz} px."
        )
