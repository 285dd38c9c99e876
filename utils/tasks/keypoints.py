"""The task of finding each object's keypoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array, on_host
from utils.core.geometry.affine import determinants
from utils.core.geometry.boxes import Floats, box_corners
from utils.core.geometry.keypoints import CONFIDENT, NOT_LABELLED, KeypointLayout, keypoint_similarity
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import draw_lines, draw_points
from utils.tasks.task import Outputs, Targets, Task, View


class KeypointTask(Task):
    max_scored = 20
    same_object_iou = 0.1

    @property
    def layout(self) -> KeypointLayout:
        assert self.spec.keypoints
        return self.spec.keypoints

    @property
    def can_mirror(self) -> bool:
        return bool(self.layout.flip_idx)

    def with_sides_swapped(self, instances: Instances, is_mirrored: NDArray[np.bool_]) -> Instances:
        if not is_mirrored.any():
            return instances
        points = instances.keypoints
        swapped = points[:, list(self.layout.flip_idx)]
        return instances.with_columns(keypoints=np.where(is_mirrored[:, None, None], swapped, points))

    def decode(self, outputs: Outputs, cells: Array, classes: Array, view: View) -> Instances:
        points = on_host(outputs["fields"][cells]).reshape(-1, self.layout.count, 3)
        found = self._boxes(outputs, cells, classes).with_columns(keypoints=points).with_shapes_moved(view.to_image)
        return self.with_sides_swapped(found, np.full(len(found), determinants(view.to_image) < 0))

    def joined(self, parts: Instances, box_xyxy: Floats) -> Instances:
        """Each point comes from the part that is surest of it."""
        points = parts.keypoints
        surest = points[points[..., 2].argmax(axis=0), np.arange(self.layout.count)]
        return super().joined(parts, box_xyxy).with_columns(keypoints=surest[None])

    def unscored(self, labels: Instances) -> NDArray[np.bool_]:
        return labels.crowd | (labels.keypoints[..., 2] == NOT_LABELLED).all(axis=1)

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """OKS."""
        sigmas = np.array(self.layout.sigmas)
        return keypoint_similarity(found.keypoints, labels.keypoints, labels.boxes_xyxy, labels.area, sigmas)

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        drawn = super().draw(image, instances, captions, thickness)
        limbs = [self._limbs(points) for points in instances.keypoints]
        drawn = draw_lines(drawn, limbs, instances.classes.tolist(), thickness)
        objects, numbers = np.nonzero(instances.keypoints[..., 2] >= CONFIDENT)
        return draw_points(drawn, instances.keypoints[objects, numbers, :2], numbers.tolist(), thickness)

    def sketches(self, instances: Instances) -> list[list[Floats]]:
        sketches = []
        for points, box in zip(instances.keypoints, instances.boxes_xyxy, strict=True):
            frame = box_corners(box)[[0, 1, 2, 3, 0]]
            dots = np.column_stack([points[:, :2], points[:, 2] >= CONFIDENT])
            sketches.append([frame, *self._limbs(points), *dots[:, None]])
        return sketches

    def _limbs(self, points: Floats) -> list[Floats]:
        pairs = [points[list(pair)] for pair in self.layout.skeleton]
        return [ends[:, :2] for ends in pairs if ends[:, 2].min() >= CONFIDENT]

    def shape_values(self, found: Instances) -> dict[str, list[Any]]:
        return {"keypoints": list(found.keypoints)}

    def _learnt(self, objects: Instances) -> Targets:
        return super()._learnt(objects) | {"keypoints": objects.keypoints.astype(np.float32)}  # (n, K, 3)

    def _labels_in(self, targets: Targets) -> Instances:
        labels = super()._labels_in(targets)
        return labels.with_columns(keypoints=targets["keypoints"][: len(labels)])
