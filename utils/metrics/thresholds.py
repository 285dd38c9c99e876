"""A confidence threshold for each class, from its precision and recall on labelled images."""

from collections.abc import Sequence

import numpy as np

from utils.core.boxes import Floats
from utils.core.logs import warn
from utils.metrics.average_precision import CONFIDENCES, confidence_curves, f1_scores
from utils.metrics.matching import Matches
from utils.settings.values import Goal

SMOOTHING = 41  # of CONFIDENCES' steps, so that the choice falls on a plateau and not on one lucky box
LOWEST = 0.01


def class_thresholds(
    matches: Sequence[Matches], names: Sequence[str], goal: Goal, warns: bool = True
) -> dict[str, float]:
    """A class with no label, or no hit, gets the best threshold over all classes."""
    figure, wanted = goal.metric, goal.target
    precision, recall = confidence_curves(matches, len(names))
    f1 = np.nan_to_num(f1_scores(precision, recall))
    thresholds, unreached = {}, []
    for name, precisions, recalls, scores in zip(names, precision, recall, f1, strict=True):
        values = precisions if figure == "precision" else recalls
        if figure == "f1" or not scores.any():
            index = _smooth_peak(scores if scores.any() else f1.sum(axis=0))
        else:
            reaching = np.flatnonzero(values >= min(wanted, values.max()))
            index = reaching[0 if figure == "precision" else -1]
        if figure != "f1" and not values[index] >= wanted:
            unreached.append(f"{name} ({np.nan_to_num(values[index]):.2f})")
        thresholds[name] = round(max(float(CONFIDENCES[index]), LOWEST if figure == "f1" else 0), 3)
    if unreached and warns:
        warn(f"no threshold gives a {figure} of {wanted:g} for {', '.join(unreached)}. Each gets the nearest.")
    return thresholds


def _smooth_peak(scores: Floats) -> int:
    smooth = np.convolve(scores, np.ones(SMOOTHING), "same")
    best = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    return int(best[len(best) // 2])
