"""What each kind of error costs: the mAP50 that would be gained if that kind alone were put right."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from utils.metrics.average_precision import average_precision
from utils.metrics.error_kinds import BACKGROUND, BOTH, CLASS, DUPLICATE, HIT, KINDS, LOCATION, ImageErrors
from utils.metrics.matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE


def error_costs(images: Sequence[ImageErrors], class_count: int) -> dict[str, float]:
    """By the kind's name. The costs do not add up."""
    label_classes = np.concatenate([image.labels.classes for image in images])
    was_hit = np.concatenate([image.hit_confidence for image in images]) != 0
    label_counts = np.bincount(label_classes, minlength=class_count)

    # All images' detections, most confident first. `label_index` points into all images' labels.
    order = np.argsort(-np.concatenate([image.found.confidence for image in images]), kind="stable")
    classes = np.concatenate([image.found.classes for image in images])[order]
    kinds = np.concatenate([image.kind for image in images])[order]
    starts = np.cumsum([0, *(len(image.labels) for image in images[:-1])])
    label_index = np.concatenate([image.label_index + start for image, start in zip(images, starts, strict=True)])
    label_index = label_index[order]
    outcomes = np.where(kinds == HIT, TRUE_POSITIVE, FALSE_POSITIVE).astype(np.int8)

    def map50(outcomes: NDArray[np.int8], classes: NDArray[np.int64], counts: NDArray[np.intp]) -> float:
        by_class = np.argsort(classes, kind="stable")
        parts = np.split(outcomes[by_class], np.searchsorted(classes[by_class], np.arange(1, class_count)))
        labelled = np.flatnonzero(label_counts)
        return float(np.mean([average_precision(parts[class_id], max(counts[class_id], 1)) for class_id in labelled]))

    actual = map50(outcomes, classes, label_counts)
    costs = {}
    is_missed = ~was_hit
    for kind in (CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND):
        fixed_outcomes = np.where(kinds == kind, IGNORED, outcomes).astype(np.int8)
        fixed_classes = classes.copy()
        if kind in (CLASS, LOCATION):
            # On each label that nothing hit, the most confident of these errors becomes a hit.
            rows = np.flatnonzero(kinds == kind)
            rows = rows[~was_hit[label_index[rows]]]
            recovered_labels, first_rows = np.unique(label_index[rows], return_index=True)
            fixed_outcomes[rows[first_rows]] = TRUE_POSITIVE
            fixed_classes[rows[first_rows]] = label_classes[recovered_labels]
            is_missed[recovered_labels] = False
        costs[KINDS[kind]] = map50(fixed_outcomes, fixed_classes, label_counts) - actual

    counts_without_missed = label_counts - np.bincount(label_classes[is_missed], minlength=class_count)
    costs["missed"] = map50(outcomes, classes, counts_without_missed) - actual
    return costs
