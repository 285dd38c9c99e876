"""One model's detections on labelled images, and all that is worked out from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.datasets.labels.records import Record
from utils.metrics.average_precision import CONFIDENCES, confidence_curves, f1_scores, summarize
from utils.metrics.bootstrap import chance_difference, map_interval
from utils.metrics.error_costs import error_costs
from utils.metrics.error_kinds import ImageErrors, classify_errors, confusion_pairs
from utils.metrics.limits import limits_note
from utils.metrics.matching import Matches, match
from utils.metrics.suspects import Suspect, find_suspects
from utils.tasks.task import BOXES, Task

SLIDER_STEPS = 100  # the report's confidence thresholds are multiples of 1 / SLIDER_STEPS
FALLBACK_THRESHOLD = 0.25  # for a model that finds nothing, or with too few images to choose by
FEWEST_IMAGES = 8  # with labels, for a threshold or a verdict
FEWEST_FOR_INTERVAL = 20  # with 10, a 95% interval holds the true mAP only about three times in four
FEWEST_LABELS, FEWEST_CLASS_IMAGES = 10, 3  # of a class, for a threshold of its own
LISTED_NAMES = 5


@dataclass(frozen=True)
class ValidationResult:
    """`records`, `found` and `matches` have one item for each image. Each property is worked out when first used."""

    names: Sequence[str]
    records: Sequence[Record]
    found: Sequence[Instances]
    matches: Sequence[Matches]
    task: Task = BOXES
    max_scored: int | None = None  # None is COCO's limit
    max_det: int | None = None  # of the NMS that kept `found`, if it is known
    detected: Sequence[Instances] | None = None  # what detect.py's NMS keeps of the same images

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return summarize(self.matches, self.names)

    @cached_property
    def box_map(self) -> float | None:
        """The mAP50-95 of the upright boxes alone."""
        pairs = zip(self.found, self.records, strict=True)
        matches = [match(found, record, self.max_scored) for found, record in pairs]
        return summarize(matches, self.names)["map50_95"]

    @cached_property
    def without_fixes(self) -> dict[str, Any] | None:
        """The scores against the labels as their files have them. None unless --fixes has changed any of these."""
        changed = sum(record.fix_count for record in self.records)
        if not changed:
            return None
        matches = list(self.matches)
        for index, record in enumerate(self.records):
            if record.unfixed:
                unfixed = replace(record, labels=record.unfixed.labels)
                matches[index] = match(self.found[index], unfixed, self.max_scored, self.task)
        metrics = summarize(matches, self.names)
        return {"labels_changed": changed, "map50": metrics["map50"], "map50_95": metrics["map50_95"]}

    @cached_property
    def as_detected(self) -> "ValidationResult":
        """Of the boxes that detect.py keeps, all of them. A threshold is used on those, so it is measured on them."""
        if self.detected is None:
            return self
        pairs = zip(self.detected, self.records, strict=True)
        matches = [match(found, record, len(found), self.task) for found, record in pairs]
        return ValidationResult(self.names, self.records, self.detected, matches, self.task)

    @cached_property
    def labelled_images(self) -> int:
        return sum(len(image.scored_label_classes) > 0 for image in self.matches)

    @property
    def is_enough(self) -> bool:
        """For a threshold or a verdict."""
        return self.labelled_images >= FEWEST_IMAGES

    @cached_property
    def has_own_threshold(self) -> NDArray[np.bool_]:
        """By class: whether it has the labels to choose one by."""
        image_counts = np.array([of_class["images"] for of_class in self.metrics["classes"].values()])
        return (self.label_counts >= FEWEST_LABELS) & (image_counts >= FEWEST_CLASS_IMAGES) & self.is_enough

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of these scores must know, a sentence each."""
        notes = []
        if unfixed := self.without_fixes:
            notes.append(
                f"--fixes changed {unfixed['labels_changed']:,} of the scored labels: mAP50-95 is "
                f"{self.metrics['map50_95'] or 0:.3f} with them and {unfixed['map50_95'] or 0:.3f} without. "
                "Labels that were moved to a model's boxes flatter it."
            )
        if self.labelled_images < FEWEST_FOR_INTERVAL:
            lacking = f"an interval, which takes {FEWEST_FOR_INTERVAL}"
            if not self.is_enough:
                lacking += f", or for a threshold or a verdict, which take {FEWEST_IMAGES}"
            notes.append(f"Labelled images scored: {self.labelled_images}. That is too few images for {lacking}.")
        rare = list(compress(self.names, ~self.has_own_threshold & (self.label_counts > 0)))
        if rare and self.is_enough:
            listed = ", ".join(rare[:LISTED_NAMES]) + (" and others" if len(rare) > LISTED_NAMES else "")
            notes.append(
                f"Classes with too few labels for a threshold of their own share that of all classes: {listed}."
            )
        if of_limits := limits_note(self.records, self.max_det, self.max_scored, self.task):
            notes.append(of_limits)
        return notes

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        """Precision and recall, each (classes, CONFIDENCES)."""
        return confidence_curves(self.matches, len(self.names))

    @cached_property
    def threshold(self) -> float:
        """The confidence at which errors are counted: the slider's step with the best mean F1."""
        stride = (len(CONFIDENCES) - 1) // SLIDER_STEPS
        f1 = np.nansum(f1_scores(*self.as_detected.curves), axis=0)[::stride]
        if not (self.is_enough and f1[1:].any()):
            return FALLBACK_THRESHOLD
        best_step = 1 + int(f1[1:-1].argmax())  # the slider stops short of 0 and of 1
        return best_step / SLIDER_STEPS

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """Where mAP50-95 would lie, 95 times in 100, with as many other images. None with too few."""
        return map_interval(self.matches) if self.labelled_images >= FEWEST_FOR_INTERVAL else None

    @property
    def image_errors(self) -> list[ImageErrors]:
        """Those that detect.py would make."""
        return self.as_detected.scored_errors

    @cached_property
    def scored_errors(self) -> list[ImageErrors]:
        """Those among the boxes that mAP is of."""
        pairs = zip(self.found, self.records, strict=True)
        return [classify_errors(found, record, self.task) for found, record in pairs]

    @cached_property
    def error_costs(self) -> dict[str, float]:
        return error_costs(self.scored_errors, len(self.names))

    @cached_property
    def confusion_pairs(self) -> NDArray[np.int64]:
        return confusion_pairs(self.image_errors, len(self.names), self.threshold)

    @cached_property
    def suspects(self) -> list[Suspect]:
        return find_suspects(self.scored_errors, self.task.spec.has_shapes)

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


def levels_of(confidence: Floats) -> NDArray[np.intp]:
    """The highest of the slider's steps that each is above. A confidence of 0 has the level -1."""
    return np.searchsorted(np.arange(SLIDER_STEPS) / SLIDER_STEPS, confidence) - 1


def difference(first: ValidationResult, second: ValidationResult, model_count: int = 2) -> dict[str, Any]:
    """How much better `second` is, on the same images in the same order.

    The best of many models is often just the luckiest, so all their pairs share the 5% risk of a false verdict.
    """
    change = second.metrics["map50_95"] - first.metrics["map50_95"]
    if not first.is_enough:
        return {"difference": change, "interval": None, "verdict": "too few images to tell"}
    risk = 0.05 / math.comb(model_count, 2)
    margin = NormalDist().inv_cdf(1 - risk / 2) * chance_difference(first.matches, second.matches)
    low, high = max(change - margin, -1), min(change + margin, 1)
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    else:
        verdict = "no clear difference"
    return {"difference": change, "interval": [low, high], "verdict": verdict}


def compare(first: ValidationResult, second: ValidationResult, model_count: int = 2) -> dict[str, Any]:
    """Their difference, and the images on which they differ."""
    images: list[dict[str, Any]] = []
    for in_first, in_second in zip(first.image_errors, second.image_errors, strict=True):
        errors_a, errors_b = in_first.error_count(first.threshold), in_second.error_count(second.threshold)
        if errors_a != errors_b:
            images.append({"image": str(in_first.record.path), "errors_a": errors_a, "errors_b": errors_b})
    images.sort(key=lambda image: image["errors_b"] - image["errors_a"])
    return difference(first, second, model_count) | {"images": images}
