"""A confidence threshold for each class, from its precision and recall on labelled images."""

from collections.abc import Sequence

import numpy as np

from utils.core.logs import warn
from utils.geometry.boxes import Floats
from utils.metrics.average_precision import CONFIDENCES, confidence_curves, f1_scores
from utils.metrics.matching import Matches
from utils.settings.values import Goal

SMOOTHING = 41  # steps of CONFIDENCES, so that the choice falls on a plateau and not on one lucky detection
LOWEST_F1_THRESHOLD = 0.01


def class_thresholds(
    matches: Sequence[Matches], names: Sequence[str], goal: Goal, warns: bool = True
) -> dict[str, float]:
    """A class with no label, or no correct detection, gets the threshold with the best F1 over all classes."""
    precision, recall = confidence_curves(matches, len(names))
    f1 = np.nan_to_num(f1_scores(precision, recall))
    thresholds, unreached = {}, []
    for class_id, name in enumerate(names):
        curve = precision[class_id] if goal.metric == "precision" else recall[class_id]
        if not f1[class_id].any():
            index = _smoothed_peak(f1.sum(axis=0))
        elif goal.metric == "f1":
            index = _smoothed_peak(f1[class_id])
        else:
            index = _nearest_to_goal(curve, goal)

        threshold = float(CONFIDENCES[index])
        if goal.metric == "f1":
            threshold = max(threshold, LOWEST_F1_THRESHOLD)
        elif np.isnan(curve[index]) or curve[index] < goal.target:
            unreached.append(f"{name} ({np.nan_to_num(curve[index]):.2f})")
        thresholds[name] = round(threshold, 3)
    if unreached and warns:
        warn(
            f"no threshold gives a {goal.metric} of {goal.target:g} for {', '.join(unreached)}. Each gets the nearest."
        )
    return thresholds


def _nearest_to_goal(curve: Floats, goal: Goal) -> int:
    """The lowest confidence that gives the precision, or the highest that gives the recall."""
    reaching = np.flatnonzero(curve >= min(goal.target, curve.max()))
    return int(reaching[0] if goal.metric == "precision" else reaching[-1])


def _smoothed_peak(scores: Floats) -> int:
    smoothed = np.convolve(scores, np.ones(SMOOTHING), "same")
    plateau = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return int(plateau[len(plateau) // 2])
