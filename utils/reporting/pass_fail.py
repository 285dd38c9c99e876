"""What the report needs to tell, at any thresholds by class, which images are flagged."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.metrics.pass_fail import flagging_boxes, has_objects
from utils.metrics.validation_result import ValidationResult, levels_of

MOST_PAIRS = 100_000  # of a class and its level, which bounds the page's bytes


def image_counts(validation: ValidationResult, name_index: NDArray[np.int64]) -> dict[str, Any]:
    """`with_objects` and `clean` have rows of a count of images, then each class and the level of its best box.

    Where those are too many, an image keeps only its surest classes. That is still exact for one shared threshold.
    """
    images = []
    for found in flagging_boxes(validation):
        order = np.argsort(-found.confidence)
        classes, levels = name_index[found.classes[order]], levels_of(found.confidence[order])
        best_rows = np.sort(np.unique(classes, return_index=True)[1])
        images.append(np.column_stack([classes, levels])[best_rows[levels[best_rows] >= 1]])  # (classes, 2)
    is_cut = sum(map(len, images)) > MOST_PAIRS
    kept = max(MOST_PAIRS // len(images), 1) if is_cut else None

    with_objects: Counter[tuple[int, ...]] = Counter()
    clean: Counter[tuple[int, ...]] = Counter()
    for pairs, is_labelled in zip(images, has_objects(validation), strict=True):
        (with_objects if is_labelled else clean)[tuple(pairs[:kept].ravel().tolist())] += 1
    return {
        "with_objects": [[count, *pairs] for pairs, count in with_objects.items()],
        "clean": [[count, *pairs] for pairs, count in clean.items()],
        "is_cut": is_cut,
    }
