"""How often each image is drawn: those with rare classes, or with many objects, more often."""

from collections.abc import Sequence

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.datasets.labels.records import Record, all_labels

MOST_FOCUS = 5  # times the mean, or a crowded image or a class with one example would fill the run
PARTLY_EMPTY_FACTOR = 0.15


def repeat_factors(records: Sequence[Record], rare_share: float) -> Floats | None:
    """Each image's weight. None where all are 1."""
    factors = np.where(_are_partly_empty(records), PARTLY_EMPTY_FACTOR, 1.0)
    if rare_share:
        factors *= _rare_class_factors(records, rare_share)
    return factors if (factors != 1).any() else None


def _are_partly_empty(records: Sequence[Record]) -> list[bool]:
    """The images with no label, from a set that lacks some class of another set.

    They teach no object, and are background to only some of the classes.
    """
    of_sets = {record.labelled_classes for record in records}
    partial = {own for own in of_sets if own is not None and any(other is None or other - own for other in of_sets)}
    return [record.labelled_classes in partial and not len(record.labels) for record in records]


def _rare_class_factors(records: Sequence[Record], rare_share: float) -> Floats:
    """sqrt(rare_share / the share of images with an image's rarest class), and 1 at least.

    These are LVIS's repeat factors (arXiv 1908.03195).
    """
    labels = all_labels(records)
    pairs = np.stack([labels.image, labels.classes])[:, ~labels.crowd]
    images, classes = np.unique(pairs, axis=1)  # each class once for each image that has it
    images_with_class = np.bincount(classes)
    factors = np.ones(len(records))
    np.maximum.at(factors, images, np.sqrt(rare_share * len(records) / images_with_class[classes]))
    return factors


def focus_weights(records: Sequence[Record]) -> tuple[Floats, Floats]:
    """The weights of the classes, 1 / sqrt(count), and of the images, sqrt(the sum of their objects' weights)."""
    labels = all_labels(records)
    class_weights = np.bincount(labels.classes, minlength=1).clip(min=1) ** -0.5
    totals = np.bincount(labels.image, class_weights[labels.classes], len(records))
    image_weights = np.sqrt(totals.clip(min=class_weights.min()))  # an empty image counts as one common object
    return class_weights, image_weights.clip(max=MOST_FOCUS * image_weights.mean())


def weighted_epoch(factors: Floats, length: int, rng: np.random.Generator) -> np.ndarray:
    """`length` image numbers, shuffled. Each image comes up as often as its weight says, rounded up or down."""
    order = rng.permutation(len(factors))
    ends = np.cumsum(factors[order])
    marks = (np.arange(length) + rng.random()) * ends[-1] / length
    return rng.permutation(order[np.searchsorted(ends, marks).clip(max=len(order) - 1)])
