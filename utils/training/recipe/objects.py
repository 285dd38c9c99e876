"""How large a data set's objects are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from utils.core.boxes import Floats, areas
from utils.labels.records import Record, all_labels, image_sizes


@dataclass(frozen=True)
class ObjectSizes:
    """Lengths are shares of each image's long side. Every class weighs the same, as it does in mAP."""

    mean_sides: Floats  # (n,) the square root of the area
    long_sides: Floats  # (n,)
    weights: Floats  # (n,) they add up to 1

    @classmethod
    def of(cls, records: Sequence[Record]) -> "ObjectSizes":
        labels = all_labels(records)
        labels = labels[~labels.crowd]
        boxes = labels.boxes_xyxy / image_sizes(records).max(axis=1)[labels.image, None]
        weights = 1 / np.bincount(labels.classes)[labels.classes]
        return cls(np.sqrt(areas(boxes)), (boxes[:, 2:] - boxes[:, :2]).max(axis=1), weights / weights.sum())

    def small_side(self) -> float:
        """A quarter of the objects are smaller than this."""
        return self._quantile(self.mean_sides, 0.25)

    def large_side(self) -> float:
        """A tenth of the objects are longer than this."""
        return self._quantile(self.long_sides, 0.9)

    def share_longer_than(self, length: float) -> float:
        return float(self.weights[self.long_sides > length].sum())

    def _quantile(self, lengths: Floats, share: float) -> float:
        return float(np.quantile(lengths, share, weights=self.weights, method="inverted_cdf"))
