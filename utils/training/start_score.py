"""Compare a fine-tune's best weights with its starting weights, on the same classes and images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from utils.metrics.average_precision import summarize
from utils.metrics.matching import Matches
from utils.metrics.validation_result import ValidationResult
from utils.training.state import RunState

SMALLEST_DROP = 0.001  # of mAP50-95: the last digit that is printed


def scoring_order(count: int) -> list[int]:
    """A fixed shuffle of the val images, so that the first few are a fair sample."""
    return np.random.default_rng(0).permutation(count).tolist()


def known_map(matches: Sequence[Matches], names: Sequence[str], class_ids: Sequence[int]) -> float | None:
    """The mAP50-95 of these classes; None if none has a label."""
    classes = summarize(matches, names)["classes"]
    scores = [classes[names[class_id]]["map50_95"] for class_id in class_ids]
    scores = [score for score in scores if score is not None]
    return float(np.mean(scores)) if scores else None


def with_best(start: Mapping[str, Any], best: ValidationResult) -> dict[str, Any]:
    """`RunState.start`, with the new best weights' score on the same classes and images."""
    if not start:
        return {}
    matches = [best.matches[index] for index in scoring_order(len(best.matches))[: start["images"]]]
    return {**start, "best_map50_95": known_map(matches, best.names, start["classes"])}


def start_note(state: RunState) -> str | None:
    """For a finished run that has ended below its starting weights."""
    start = state.start
    best = start.get("best_map50_95")
    if best is None or not state.finished:
        return None
    fall = f"mAP50-95 fell from {start['map50_95']:.3f} to {best:.3f}, on {start['images']:,} val images"
    if state.best_epoch < 0:
        return f"`best` holds the starting weights, since training did not improve on them: {fall}."
    if best > start["map50_95"] - SMALLEST_DROP:
        return None
    return (
        f"The run ended below its starting weights on the classes that they know: {fall}. They compete for "
        "`best` only if they know every class and never saw those images. Train longer, or lower --pretrained-rate."
    )
