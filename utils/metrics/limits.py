"""Say when a limit on the number of detections, and not the model, holds a score down."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from utils.metrics.validation_result import ValidationResult

CONFIDENT = 0.25  # nearly every image has hundreds of weaker boxes, and dropping those changes little


def limit_warning(
    validation: ValidationResult,
    max_det: int,
    max_scored: int | None,
    in_training: bool = False,
    inner_nms: Mapping[str, Any] | None = None,
) -> str | None:
    """A limit is too low for an image that has more labels than it allows, or where it drops a confident detection.

    `inner_nms` holds the settings of the NMS inside an export.
    """
    max_scored = max_scored or validation.task.max_scored
    if inner_nms:
        max_det = min(max_det, inner_nms["max_det"])
    over_max_scored, over_max_det = 0, 0  # numbers of images
    most_labels = 0
    for record, found in zip(validation.records, validation.found, strict=True):
        labels = record.labels.classes[~record.labels.crowd]
        confident = found.classes[found.confidence > CONFIDENT]
        most_labels = max(most_labels, len(labels))
        if max(np.bincount(classes).max(initial=0) for classes in (labels, confident)) > max_scored:
            over_max_scored += 1
        if len(labels) > max_det or len(confident) >= max_det:
            over_max_det += 1
    if not (over_max_scored or over_max_det):
        return None

    causes, too_few = [], most_labels
    if over_max_scored:
        causes.append(f"only {max_scored:,} detections of a class are scored, too few for {_images(over_max_scored)}")
        too_few = max(too_few, max_scored)
    if over_max_det:
        causes.append(f"only {max_det:,} detections are kept, too few for {_images(over_max_det)}")
        too_few = max(too_few, max_det)
    new_max_det, new_max_scored = max(2 * too_few, max_det), max(2 * too_few, max_scored)
    if in_training:
        fix = f"Put `val: {{max_det: {new_max_det}, max_scored: {new_max_scored}}}` in a --hyp file."
    else:
        fix = f"Use --max-det {new_max_det} --max-scored {new_max_scored}."
    if inner_nms and over_max_det:
        fix += f" The export has NMS inside, so make it again with --max-det {new_max_det} too."
    return f"recall and mAP are held down by a limit for each image: {'; and '.join(causes)}. {fix}"


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
