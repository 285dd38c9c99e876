"""Keypoints. An object's are (K, 3): x, y, and a label's visibility or a prediction's confidence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from utils.core.geometry.boxes import Floats

NOT_LABELLED, HIDDEN, VISIBLE = 0, 1, 2  # COCO's visibilities
CONFIDENT = 0.5  # from this confidence, a predicted point counts as seen
DEFAULT_SIGMA = 0.05


@dataclass(frozen=True)
class KeypointLayout:
    """What the points of every object mean."""

    sigmas: tuple[float, ...]  # each point's tolerance in OKS, as a share of the object's size
    flip_idx: tuple[int, ...] = ()  # the point that each becomes in a mirror; empty where that is not known
    names: tuple[str, ...] = ()
    skeleton: tuple[tuple[int, ...], ...] = ()  # the pairs of points that are drawn joined, counted from 0

    @property
    def count(self) -> int:
        return len(self.sigmas)

    def has_points_of(self, other: KeypointLayout) -> bool:
        """Names count only where both have them."""
        return self.count == other.count and (self.names == other.names or not (self.names and other.names))

    def __str__(self) -> str:
        return f"{self.count} points" + (f" ({', '.join(self.names)})" if self.names else "")

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> KeypointLayout:
        skeleton = tuple(map(tuple, stored["skeleton"]))
        return cls(tuple(stored["sigmas"]), tuple(stored["flip_idx"]), tuple(stored["names"]), skeleton)


COCO_POSE = KeypointLayout(
    sigmas=(0.026, *(sigma for sigma in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in "lr")),
    flip_idx=(0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15),
    names=(
        "nose",
        *(
            f"{side}_{joint}"
            for joint in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
            for side in ("left", "right")
        ),
    ),
    skeleton=(
        *((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6)),  # the head
        *((5, 6), (5, 11), (6, 12), (11, 12)),  # the trunk
        *((5, 7), (7, 9), (6, 8), (8, 10), (11, 13), (13, 15), (12, 14), (14, 16)),  # the limbs
    ),
)


def visibilities(keypoints: Floats) -> Floats:
    """(..., K): COCO's visibility of each point, also where it has a confidence in place of one."""
    third = keypoints[..., 2]
    return np.select([third >= HIDDEN, third >= CONFIDENT], [third, VISIBLE], NOT_LABELLED)


def keypoint_similarity(found: Floats, labels: Floats, boxes_xyxy: Floats, areas: Floats, sigmas: Floats) -> Floats:
    """COCO's OKS of (M, K, 3) points against (N, K, 3) labelled ones, whose objects have these boxes and areas."""
    points = found[..., :2].astype(np.float64)
    similarity = np.zeros((len(found), len(labels)))
    for column, (label, box, area) in enumerate(zip(labels, boxes_xyxy, areas, strict=True)):
        counted = label[:, 2] > NOT_LABELLED
        if counted.any():
            offsets = points - label[:, :2]
        else:  # a point counts as right anywhere near the box
            sides = box[2:] - box[:2]
            offsets, counted = points - points.clip(box[:2] - sides, box[2:] + sides), ~counted
        exponents = (offsets**2).sum(axis=2) / (2 * sigmas) ** 2 / (area + np.spacing(1)) / 2  # (M, K)
        similarity[:, column] = np.exp(-exponents[:, counted]).mean(axis=1)
    return similarity
