"""How large a data set's objects are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, areas
from utils.datasets.labels.records import Record, all_labels, image_sizes


@dataclass(frozen=True)
class ObjectSizes:
    """Lengths are shares of each image's long side. Every class weighs the same, as it does in mAP."""

    mean_sides: Floats  # (n,) the square root of the area
    long_sides: Floats  # (n,)
    classes: NDArray[np.int64]  # (n,)
    weights: Floats  # (n,) they add up to 1

    @classmethod
    def of(cls, records: Sequence[Record]) -> "ObjectSizes":
        labels = all_labels(records)
        labels = labels[~labels.crowd]
        boxes = labels.boxes_xyxy / image_sizes(records).max(axis=1)[labels.image, None]
        weights = 1 / np.bincount(labels.classes)[labels.classes]
        long_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        return cls(np.sqrt(areas(boxes)), long_sides, labels.classes, weights / weights.sum())

    def small_side(self) -> float:
        """A quarter of the objects are smaller than this."""
        return self._quantile(self.mean_sides, 0.25)

    def large_side(self, share: float) -> float:
        """This share of the objects are longer than it."""
        return self._quantile(self.long_sides, 1 - share)

    def share_longer_than(self, length: float) -> float:
        return float(self.weights[self.long_sides > length].sum())

    def spread(self) -> float:
        """How much the objects of one class differ in size: the standard deviation of the logarithm of their sides."""
        logs = np.log(self.mean_sides.clip(min=1e-6))
        class_means = np.bincount(self.classes, logs) / np.bincount(self.classes).clip(min=1)
        return float(np.sqrt(np.sum(self.weights * (logs - class_means[self.classes]) ** 2)))

    def _quantile(self, lengths: Floats, share: float) -> float:
        return float(np.quantile(lengths, share, weights=self.weights, method="inverted_cdf"))
