"""Compare a fine-tune's best weights with its starting weights, on the same classes and images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from utils.metrics.average_precision import summarize
from utils.metrics.matching import Matches
from utils.metrics.validation_result import ValidationResult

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


def regression_warning(start: Mapping[str, Any]) -> str | None:
    best = start.get("best_map50_95")
    if best is None or best > start["map50_95"] - SMALLEST_DROP:
        return None
    return (
        f"the run ended below its starting weights on the classes that they know: mAP50-95 fell from "
        f"{start['map50_95']:.3f} to {best:.3f}, on {start['images']:,} val images. "
        "For those classes keep the starting weights, or train for longer, or with a lower --pretrained-rate."
    )
