"""The limits on an image's detections: COCO's, unless images have more objects than those allow for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from utils.datasets.labels.records import Record
from utils.inference.nms import VAL_MAX_DET
from utils.settings.schema import Scoring
from utils.tasks.task import Task

BOXES_PER_OBJECT = 3  # room for the wrong boxes that rank above the last right one


def raised_max_det(records: Sequence[Record]) -> int | None:
    """None where the ordinary limit is enough."""
    needed = BOXES_PER_OBJECT * _most_objects(records)
    return needed if needed > VAL_MAX_DET else None


def raised_max_scored(records: Sequence[Record], task: Task) -> int | None:
    """None where COCO's limit lets every label be found, so that the metrics stay COCO's."""
    most = _most_of_a_class(records)
    return BOXES_PER_OBJECT * most if most > task.max_scored else None


def with_limits(scoring: Scoring, train: Sequence[Record], val: Sequence[Record], task: Task) -> Scoring:
    """For a new run. Its weights hand `max_det` on to detect.py and to exports, so all its images count for that."""
    max_det = scoring.max_det or raised_max_det([*train, *val])
    return replace(scoring, max_det=max_det, max_scored=scoring.max_scored or raised_max_scored(val, task))


def limits_note(records: Sequence[Record], max_det: int | None, max_scored: int | None, task: Task) -> str | None:
    """Says that a limit is above COCO's, or that one which was set is too low for these labels."""
    max_scored = max_scored or task.max_scored
    most, most_of_a_class = _most_objects(records), _most_of_a_class(records)
    if max_det and most > max_det:
        return f"max_det is set to {max_det:,}, but an image has {most:,} objects, so the scores are held down."
    if most_of_a_class > max_scored:
        return (
            f"max_scored is set to {max_scored:,}, but an image has {most_of_a_class:,} objects of a class, "
            "so the scores are held down."
        )
    if most_of_a_class > task.max_scored:
        return (
            f"An image has {most_of_a_class:,} objects of a class, so up to {max_scored:,} boxes of a class are "
            f"scored, not COCO's {task.max_scored}."
        )
    return None


def _most_objects(records: Sequence[Record]) -> int:
    return max((int(np.count_nonzero(~record.labels.crowd)) for record in records), default=0)


def _most_of_a_class(records: Sequence[Record]) -> int:
    counts = (np.bincount(record.labels.classes[~record.labels.crowd]) for record in records)
    return max((int(of_classes.max(initial=0)) for of_classes in counts), default=0)
