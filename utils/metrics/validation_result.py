"""One model's detections on labelled images, and all that is worked out from them. Each part is made when asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from utils.core.boxes import Floats
from utils.core.instances import Instances
from utils.labels.records import Record
from utils.metrics.average_precision import confidence_curves, f1_scores, summarize
from utils.metrics.bootstrap import interval, resampled_counts, weighted_map
from utils.metrics.error_kinds import Verdicts, confusions, error_costs, judge
from utils.metrics.matching import Matches
from utils.metrics.suspects import Suspect, find_suspects

STEPS = 100  # the report's thresholds are multiples of 1 / this


@dataclass(frozen=True)
class ValidationResult:
    names: Sequence[str]
    records: Sequence[Record]
    found: Sequence[Instances]
    matches: Sequence[Matches]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return summarize(self.matches, self.names)

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        return confidence_curves(self.matches, len(self.names))

    @cached_property
    def threshold(self) -> float:
        """The one at which errors are counted: that of the best mean F1."""
        f1 = np.nansum(f1_scores(*self.curves), axis=0)[:: 1000 // STEPS]
        return (int(f1[1:-1].argmax()) + 1) / STEPS if f1[1:].any() else 0.25

    @cached_property
    def draws(self) -> Floats:
        return weighted_map(self.matches, resampled_counts(len(self.matches)))

    @cached_property
    def verdicts(self) -> list[Verdicts]:
        return [judge(*pair) for pair in zip(self.found, self.records, strict=True)]

    @cached_property
    def costs(self) -> dict[str, float]:
        return error_costs(self.verdicts, len(self.names))

    @cached_property
    def pairs(self) -> np.ndarray:
        return confusions(self.verdicts, len(self.names), self.threshold)

    @cached_property
    def suspects(self) -> list[Suspect]:
        return find_suspects(self.verdicts)

    @cached_property
    def label_counts(self) -> np.ndarray:
        return np.array([each["boxes"] for each in self.metrics["classes"].values()])

    def commonest(self, most: int) -> list[int]:
        """The ids of that many classes, in their own order."""
        return sorted(np.argsort(-self.label_counts, kind="stable")[:most].tolist())

    def confusion_matrix(self, most: int) -> tuple[list[str], np.ndarray]:
        """Predicted classes by true ones. The last of each is the background, and before it come any others."""
        shown = self.commonest(most)
        titles = [self.names[each] for each in shown] + ["(others)"] * (len(shown) < len(self.names)) + ["(none)"]
        places = np.append(np.full(len(self.names), len(shown)), len(titles) - 1)
        places[shown] = range(len(shown))
        matrix = np.zeros((len(titles), len(titles)), np.int64)
        np.add.at(matrix, tuple(places[self.pairs].T), 1)
        return titles, matrix


def compare(first: ValidationResult, second: ValidationResult) -> dict[str, Any]:
    """Both must be of the same images, in the same order. Each draw of the bootstrap is the same for both."""
    low, high = interval(second.draws - first.draws)
    counts = [[each.error_count(review.threshold) for each in review.verdicts] for review in (first, second)]
    images = [
        {"image": str(record.path), "errors_a": a, "errors_b": b}
        for record, a, b in zip(first.records, *counts, strict=True)
        if a != b
    ]
    return {
        "difference": second.metrics["map50_95"] - first.metrics["map50_95"],
        "interval": [low, high],
        "verdict": "better" if low > 0 else "worse" if high < 0 else "no clear difference",
        "images": sorted(images, key=lambda each: each["errors_b"] - each["errors_a"]),
    }
