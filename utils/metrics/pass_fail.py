"""Inspection asks about images, not boxes. An image is flagged if detect.py keeps any box in it, wherever that lies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.instances import Instances
from utils.metrics.validation_result import SLIDER_STEPS, ValidationResult


def flagging_boxes(validation: ValidationResult) -> list[Instances]:
    """For each image. A box on a crowd flags it too, but none of a class that its set does not label."""
    detected = validation.found if validation.detected is None else validation.detected
    return [record.scored(found) for record, found in zip(validation.records, detected, strict=True)]


def has_objects(validation: ValidationResult) -> NDArray[np.bool_]:
    """For each image. The others are clean."""
    return np.array([len(record.labels) > 0 for record in validation.records])


def pass_fail(validation: ValidationResult) -> dict[str, Any]:
    """As --json gives it."""
    highest = np.array([found.confidence.max(initial=0) for found in flagging_boxes(validation)], np.float64)
    is_clean = ~has_objects(validation)
    with_objects, clean = highest[~is_clean], highest[is_clean]
    thresholds = (np.arange(1, SLIDER_STEPS) / SLIDER_STEPS).tolist()
    rows = [
        {"conf": threshold, "missed": _share(with_objects <= threshold), "flagged": _share(clean > threshold)}
        for threshold in thresholds
    ]
    return {"with_objects": len(with_objects), "clean": len(clean), "by_threshold": rows}


def _share(holds: NDArray[np.bool_]) -> float | None:
    return float(holds.mean()) if len(holds) else None
