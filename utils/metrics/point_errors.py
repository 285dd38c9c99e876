"""How far each keypoint is from its label, on the objects that the model finds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from utils.core.geometry.keypoints import NOT_LABELLED, KeypointLayout
from utils.metrics.error_kinds import MATCH_IOU, ImageErrors
from utils.metrics.suspects import LOWEST_CONFIDENCE


def point_errors(images: Sequence[ImageErrors], layout: KeypointLayout) -> list[dict[str, Any]]:
    """A row for each point. It has only a name and a count where no object that was found has that point."""
    found_parts, label_parts, area_parts = [], [], []
    for image in images:
        rows = image.surest_on_labels(LOWEST_CONFIDENCE)
        labels = image.labels[image.label_index[rows]]
        found_parts.append(image.found.keypoints[rows, :, :2])
        label_parts.append(labels.keypoints)
        area_parts.append(labels.area)
    found, labelled = np.concatenate(found_parts), np.concatenate(label_parts)  # (N, K, 2) and (N, K, 3)
    sides = np.sqrt(np.maximum(np.concatenate(area_parts), 1))

    table = []
    for point, sigma in enumerate(layout.sigmas):
        row: dict[str, Any] = {"name": layout.names[point] if layout.names else f"point{point + 1}"}
        has_point = labelled[:, point, 2] > NOT_LABELLED
        table.append(row | {"count": int(has_point.sum())})
        if not has_point.any():
            continue
        targets, own_sides = labelled[has_point], sides[has_point]
        distances = np.linalg.norm(targets[..., :2] - found[has_point, point, None], axis=2)  # (n, K) to every label
        distances[targets[..., 2] == NOT_LABELLED] = np.inf
        errors = distances[:, point]
        is_close = np.exp(-((errors / own_sides / (2 * sigma)) ** 2) / 2) >= MATCH_IOU  # its own term of OKS
        # Of the points that are off, how many lie nearer to each other point's label.
        swaps = np.bincount(distances[~is_close].argmin(axis=1), minlength=layout.count)
        swaps[point] = 0
        table[-1] |= {
            "pixels": float(np.median(errors)),
            "of_size": float(np.median(errors / own_sides)),
            "close": float(is_close.mean()),
            "taken_for": int(swaps.argmax()),
            "swaps": int(swaps.max()),
        }
    return table
