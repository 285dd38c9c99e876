"""From a network's scores for every cell to an image's detections."""

from dataclasses import dataclass

import cv2
import numpy as np

from utils.boxes import Floats, xyxy_to_xywh
from utils.inference.arrays import Array, beside, on_host
from utils.inference.detections import Detections
from utils.inference.device_nms import surviving_boxes

MAX_CANDIDATES = 30_000


@dataclass(frozen=True)
class Nms:
    conf_thres: float | Floats  # or one for each class
    iou_thres: float
    max_det: int
    multi_label: bool = False  # a cell may give one box per class, which is how mAP is usually measured
    agnostic: bool = False
    classes: tuple[int, ...] = ()  # the classes to keep; empty keeps all

    def __call__(self, boxes_xyxy: Array, scores: Array) -> Detections:
        """Greedy non-maximum suppression over (N, 4) boxes and (N, classes) scores, on the device that has them."""
        passing = self._passing(boxes_xyxy, scores)
        if isinstance(scores, np.ndarray):
            cells, classes = np.divmod(np.flatnonzero(passing), scores.shape[1])
            return self.suppress(Detections(boxes_xyxy[cells], scores[cells, classes], classes))

        cells, classes = passing.nonzero(as_tuple=True)
        confidences, order = scores[cells, classes].sort(descending=True, stable=True)
        cells, classes = cells[order[:MAX_CANDIDATES]], classes[order[:MAX_CANDIDATES]]
        groups = classes.new_zeros(classes.shape) if self.agnostic else classes
        kept = surviving_boxes(boxes_xyxy[cells], groups, self.iou_thres, self.max_det)
        return Detections(on_host(boxes_xyxy[cells[kept]]), on_host(confidences[kept]), on_host(classes[kept]))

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

    def suppress(self, candidates: Detections) -> Detections:
        candidates = candidates[np.argsort(-candidates.conf, kind="stable")[:MAX_CANDIDATES]]
        # A weaker box never removes a stronger one, so the work can stop once max_det have survived.
        kept = np.zeros(0, np.int64)
        chunk = 2 * self.max_det
        for start in range(0, len(candidates), chunk):
            rivals = np.concatenate([kept, np.arange(start, min(start + chunk, len(candidates)))])
            kept = rivals[self._survivors(candidates[rivals])]
            if len(kept) >= self.max_det:
                break
        return candidates[kept[: self.max_det]]

    def _survivors(self, ranked: Detections) -> list[int]:
        boxes_xywh = xyxy_to_xywh(ranked.xyxy.astype(np.float64))
        groups = np.zeros_like(ranked.cls) if self.agnostic else ranked.cls
        survivors = []
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            ranks = list(range(len(members), 0, -1))
            survivors += members[cv2.dnn.NMSBoxes(boxes_xywh[members].tolist(), ranks, 0, self.iou_thres)].tolist()
        return sorted(survivors)
