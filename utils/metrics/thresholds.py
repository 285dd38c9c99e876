"""A confidence threshold for each class, from its precision and recall on labelled images."""

from dataclasses import replace

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.logs import warn
from utils.metrics.average_precision import CONFIDENCES, confidence_curves, f1_scores
from utils.metrics.validation_result import ValidationResult
from utils.settings.values import Goal

SMOOTHING = 41  # steps of CONFIDENCES, so that the choice falls on a plateau and not on one lucky detection
LOWEST_THRESHOLD = 0.01


def class_thresholds(validation: ValidationResult, goal: Goal, warns: bool = True) -> dict[str, float]:
    """Empty with too few images. A class with too few labels, or no correct box, gets that of all classes as one."""
    if not validation.is_enough:
        return {}
    detected = validation.as_detected
    as_one_class = [
        replace(image, classes=np.zeros_like(image.classes), label_classes=np.zeros_like(image.label_classes))
        for image in detected.matches
    ]
    (all_precision,), (all_recall,) = confidence_curves(as_one_class, 1)
    shared = _chosen_index(all_precision, all_recall, goal)

    thresholds, unreached = {}, []
    for name, has_own, precision, recall in zip(
        validation.names, validation.has_own_threshold, *detected.curves, strict=True
    ):
        index = _chosen_index(precision, recall, goal) if has_own and recall.any() else shared
        thresholds[name] = round(max(float(CONFIDENCES[index]), LOWEST_THRESHOLD), 3)
        reached = (precision if goal.metric == "precision" else recall)[index]
        if goal.metric != "f1" and reached < goal.target:
            unreached.append(f"{name} ({reached:.2f})")
    if unreached and warns:
        warn(f"the thresholds fall short of a {goal.metric} of {goal.target:g} for {', '.join(unreached)}.")
    return thresholds


def _chosen_index(precision: Floats, recall: Floats, goal: Goal) -> int:
    """Into CONFIDENCES: the lowest that gives the precision, or the highest that gives the recall."""
    if goal.metric == "f1" or not recall.any():
        return _smoothed_peak(f1_scores(precision, recall))
    curve = precision if goal.metric == "precision" else recall
    reaching = np.flatnonzero(curve >= min(goal.target, curve.max()))
    return int(reaching[0] if goal.metric == "precision" else reaching[-1])


def _smoothed_peak(scores: Floats) -> int:
    smoothed = np.convolve(scores, np.ones(SMOOTHING), "same")
    plateau = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return int(plateau[len(plateau) // 2])
