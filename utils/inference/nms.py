"""From a network's scores for every cell to the cells and classes that are an image's detections."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array, beside
from utils.core.geometry.affine import hulls
from utils.core.geometry.boxes import Floats, intersections, xyxy_to_xywh
from utils.core.geometry.oriented import oriented_areas, paired_intersections
from utils.core.instances import Instances
from utils.inference.backends.device_nms import surviving_boxes

MAX_CANDIDATES = 30_000
DETECT_MAX_DET, VAL_MAX_DET = 1000, 300  # boxes in an ordinary image; NMS inside an export keeps as many as val


@dataclass(frozen=True)
class Nms:
    """Greedy non-maximum suppression, with its settings."""

    conf_thres: float | Floats  # or one for each class
    iou_thres: float
    max_det: int
    multi_label: bool = False  # a cell may give one box per class, which is how mAP is usually measured
    agnostic: bool = False  # boxes of different classes suppress each other too
    classes: tuple[int, ...] = ()  # the classes to keep; empty keeps all

    def select(self, boxes_xyxy: Array, scores: Array, corners: Floats | None = None) -> tuple[Array, Array]:
        """(N, 4) boxes and (N, classes) scores -> each detection's cell and class, most confident first.

        It runs where the arrays lie: on the host, or on a GPU. With (N, 4, 2) `corners`, oriented boxes are compared.
        """
        passing = self._passing(boxes_xyxy, scores)
        if isinstance(scores, np.ndarray):
            cells, classes = np.divmod(np.flatnonzero(passing), scores.shape[1])
            shapes = boxes_xyxy if corners is None else corners
            kept = self._kept_on_host(shapes[cells], scores[cells, classes], classes)
            return cells[kept], classes[kept]

        cells, classes = passing.nonzero(as_tuple=True)
        order = scores[cells, classes].argsort(descending=True, stable=True)[:MAX_CANDIDATES]
        cells, classes = cells[order], classes[order]
        groups = classes.new_zeros(classes.shape) if self.agnostic else classes
        survivors = surviving_boxes(boxes_xyxy[cells], groups, self.iou_thres, self.max_det)
        return cells[survivors], classes[survivors]

    def suppress(self, candidates: Instances) -> Instances:
        """For detections that have passed the threshold already."""
        shapes = candidates.corners if "corners" in candidates else candidates.boxes_xyxy
        return candidates[self._kept_on_host(shapes, candidates.confidence, candidates.classes)]

    def _passing(self, boxes_xyxy: Array, scores: Array) -> Array:
        """(N, classes): which scores become candidates."""
        class_ids = np.arange(scores.shape[1])
        per_class = isinstance(self.conf_thres, np.ndarray)
        passing = scores > (beside(scores, self.conf_thres) if per_class else self.conf_thres)
        if not self.multi_label:
            passing &= beside(scores, class_ids) == scores.argmax(axis=1)[:, None]
        if self.classes:
            passing &= beside(scores, np.isin(class_ids, self.classes))
        has_area = (boxes_xyxy[:, 2] > boxes_xyxy[:, 0]) & (boxes_xyxy[:, 3] > boxes_xyxy[:, 1])
        passing &= has_area[:, None]
        return passing

    def _kept_on_host(self, shapes: Floats, confidence: Floats, classes: NDArray[np.int64]) -> NDArray[np.int64]:
        """The indices of the survivors, most confident first. `shapes` are boxes or corners."""
        order = np.argsort(-confidence, kind="stable")[:MAX_CANDIDATES]
        groups = np.zeros_like(classes) if self.agnostic else classes
        # A weaker box never removes a stronger one, so the work can stop once max_det have survived.
        kept = order[:0]
        chunk_size = 2 * self.max_det
        for start in range(0, len(order), chunk_size):
            candidates = np.concatenate([kept, order[start : start + chunk_size]])
            kept = candidates[self._survivors(shapes[candidates], groups[candidates])]
            if len(kept) >= self.max_det:
                break
        return kept[: self.max_det]

    def _survivors(self, ranked: Floats, groups: NDArray[np.int64]) -> list[int]:
        if ranked.ndim == 3:
            return _oriented_survivors(ranked, groups, self.iou_thres)
        boxes_xywh = xyxy_to_xywh(ranked.astype(np.float64))
        survivors = []
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            ranks = list(range(len(members), 0, -1))  # in place of the scores, so that ties keep their order
            survivors += members[cv2.dnn.NMSBoxes(boxes_xywh[members].tolist(), ranks, 0, self.iou_thres)].tolist()
        return sorted(survivors)


def _oriented_survivors(ranked_corners: Floats, groups: NDArray[np.int64], iou_thres: float) -> list[int]:
    """OpenCV has this too, but lets a box remove any smaller one that lies wholly inside it."""
    boxes, sizes = hulls(ranked_corners), oriented_areas(ranked_corners)
    # Two boxes share no more than their hulls do, which rules most pairs out at little cost.
    may_clash = intersections(boxes, boxes) > iou_thres * np.maximum(sizes[:, None], sizes)
    stronger, weaker = np.nonzero(np.triu(may_clash & (groups[:, None] == groups), 1))
    shared = paired_intersections(ranked_corners[stronger], ranked_corners[weaker])
    clashes = shared > iou_thres * (sizes[stronger] + sizes[weaker] - shared)
    removed = set()
    for strong, weak in zip(stronger[clashes].tolist(), weaker[clashes].tolist(), strict=True):
        if strong not in removed:
            removed.add(weak)
    return [index for index in range(len(groups)) if index not in removed]
