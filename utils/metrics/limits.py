"""Say when a limit on the number of detections, and not the model, holds a score down."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from utils.metrics.validation_result import ValidationResult

CONFIDENT = 0.25  # nearly every image has hundreds of weaker boxes, and dropping those changes little


def limit_warning(
    review: ValidationResult,
    max_det: int,
    max_scored: int,
    in_training: bool = False,
    inner_nms: Mapping[str, Any] | None = None,
) -> str | None:
    """A limit binds in an image that has more labels than it allows, or where it drops a confident box.

    `inner_nms` holds the settings of the NMS inside an export.
    """
    if inner_nms:
        max_det = min(max_det, inner_nms["max_det"])
    over_scored, over_kept = 0, 0
    most_labels = 0
    for record, found in zip(review.records, review.found, strict=True):
        labels = record.labels.classes[~record.labels.crowd]
        confident = found.classes[found.confidence > CONFIDENT]
        most_labels = max(most_labels, len(labels))
        if max(np.bincount(classes).max(initial=0) for classes in (labels, confident)) > max_scored:
            over_scored += 1
        if len(labels) > max_det or len(confident) >= max_det:
            over_kept += 1
    if not (over_scored or over_kept):
        return None

    causes = []
    if over_scored:
        causes.append(f"only {max_scored:,} detections of a class are scored, too few for {_images(over_scored)}")
    if over_kept:
        causes.append(f"only {max_det:,} detections are kept, too few for {_images(over_kept)}")
    enough = 2 * max(most_labels, max_scored if over_scored else 0, max_det if over_kept else 0)
    kept, scored = max(enough, max_det), max(enough, max_scored)
    if in_training:
        fix = f"Put `val: {{max_det: {kept}, max_scored: {scored}}}` in a --hyp file."
    else:
        fix = f"Use --max-det {kept} --max-scored {scored}."
    if inner_nms and over_kept:
        fix += f" The export has NMS inside, so make it again with --max-det {kept} too."
    return f"recall and mAP are held down by a limit for each image: {'; and '.join(causes)}. {fix}"


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
