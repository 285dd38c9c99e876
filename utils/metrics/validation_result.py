"""One model's detections on labelled images, and all that is worked out from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.instances import Instances
from utils.geometry.boxes import Floats
from utils.labels.records import Record
from utils.metrics.average_precision import CONFIDENCES, confidence_curves, f1_scores, summarize
from utils.metrics.bootstrap import interval, resampled_counts, weighted_map
from utils.metrics.error_costs import error_costs
from utils.metrics.error_kinds import ImageErrors, classify_errors, confusion_pairs
from utils.metrics.matching import Matches, match
from utils.metrics.suspects import Suspect, find_suspects
from utils.tasks.boxes import BOXES
from utils.tasks.task import Task

SLIDER_STEPS = 100  # the report's confidence thresholds are multiples of 1 / SLIDER_STEPS
FALLBACK_THRESHOLD = 0.25  # for a model that finds nothing


@dataclass(frozen=True)
class ValidationResult:
    """`records`, `found` and `matches` have one item for each image. Each property is worked out when first used."""

    names: Sequence[str]
    records: Sequence[Record]
    found: Sequence[Instances]
    matches: Sequence[Matches]
    task: Task = BOXES

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return summarize(self.matches, self.names)

    def box_map(self, max_scored: int | None) -> float | None:
        """The mAP50-95 of the upright boxes alone."""
        matches = [match(found, record, max_scored) for found, record in zip(self.found, self.records, strict=True)]
        return summarize(matches, self.names)["map50_95"]

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        """Precision and recall, each (classes, CONFIDENCES)."""
        return confidence_curves(self.matches, len(self.names))

    @cached_property
    def threshold(self) -> float:
        """The confidence at which errors are counted: the slider's step with the best mean F1."""
        stride = (len(CONFIDENCES) - 1) // SLIDER_STEPS
        f1 = np.nansum(f1_scores(*self.curves), axis=0)[::stride]
        if not f1[1:].any():
            return FALLBACK_THRESHOLD
        best_step = 1 + int(f1[1:-1].argmax())  # the slider stops short of 0 and of 1
        return best_step / SLIDER_STEPS

    @cached_property
    def bootstrap_maps(self) -> Floats:
        """The mAP50-95 of each bootstrap draw of the images."""
        return weighted_map(self.matches, resampled_counts(len(self.matches)))

    @cached_property
    def image_errors(self) -> list[ImageErrors]:
        pairs = zip(self.found, self.records, strict=True)
        return [classify_errors(found, record, self.task) for found, record in pairs]

    @cached_property
    def error_costs(self) -> dict[str, float]:
        return error_costs(self.image_errors, len(self.names))

    @cached_property
    def confusion_pairs(self) -> NDArray[np.int64]:
        return confusion_pairs(self.image_errors, len(self.names), self.threshold)

    @cached_property
    def suspects(self) -> list[Suspect]:
        return find_suspects(self.image_errors)

    @cached_property
    def label_counts(self) -> NDArray[np.int64]:
        """By class."""
        return np.array([of_class["boxes"] for of_class in self.metrics["classes"].values()])

    def commonest_classes(self, count: int) -> list[int]:
        """The ids of the `count` classes with the most labels, in ascending order."""
        return sorted(np.argsort(-self.label_counts, kind="stable")[:count].tolist())

    def listed_classes(self, count: int) -> tuple[list[str], NDArray[np.int64]]:
        """The names of the commonest classes, then "(others)" for any more, and each class's index in that list."""
        listed = self.commonest_classes(count)
        titles = [self.names[class_id] for class_id in listed]
        if len(listed) < len(self.names):
            titles.append("(others)")
        title_index = np.full(len(self.names), len(listed))
        title_index[listed] = range(len(listed))
        return titles, title_index

    def confusion_matrix(self, max_classes: int) -> tuple[list[str], NDArray[np.int64]]:
        """Titles and counts. Rows are predicted classes, columns labelled ones, and the last of each is none."""
        titles, title_index = self.listed_classes(max_classes)
        title_index = np.append(title_index, len(titles))
        titles.append("(none)")
        predicted, labelled = title_index[self.confusion_pairs].T
        matrix = np.zeros((len(titles), len(titles)), np.int64)
        np.add.at(matrix, (predicted, labelled), 1)
        return titles, matrix


def difference(first: ValidationResult, second: ValidationResult) -> dict[str, Any]:
    """How much better `second` is. Both must be of the same images in the same order, to share their draws."""
    low, high = interval(second.bootstrap_maps - first.bootstrap_maps)
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    else:
        verdict = "no clear difference"
    change = second.metrics["map50_95"] - first.metrics["map50_95"]
    return {"difference": change, "interval": [low, high], "verdict": verdict}


def compare(first: ValidationResult, second: ValidationResult) -> dict[str, Any]:
    """Their difference, and the images on which they differ."""
    images: list[dict[str, Any]] = []
    for in_first, in_second in zip(first.image_errors, second.image_errors, strict=True):
        errors_a, errors_b = in_first.error_count(first.threshold), in_second.error_count(second.threshold)
        if errors_a != errors_b:
            images.append({"image": str(in_first.record.path), "errors_a": errors_a, "errors_b": errors_b})
    images.sort(key=lambda image: image["errors_b"] - image["errors_a"])
    return difference(first, second) | {"images": images}
