"""The second look: each detection is cut out closely, and a small network moves it onto its object and rescores it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from utils.core.crops import LookSizes, cut_crops
from utils.core.geometry.affine import chained, scale_and_shift
from utils.core.geometry.boxes import Floats, areas, clip_boxes
from utils.core.geometry.task_spec import TaskSpec
from utils.core.images import Pixels, scale_image
from utils.core.instances import Instances
from utils.inference.letterbox import size_of
from utils.inference.nms import Nms
from utils.inference.predictor import PredictOptions, Predictor, Size, Timings
from utils.storage.card import LookCard
from utils.tasks.looks import Seen, look_for

LookNetwork = Callable[[Pixels], Floats]  # (n, side, side, 3) crops -> (n, fields)

LOWEST_CONFIDENCE = 0.2  # weaker detections are many, and moving them gains next to nothing
MOST_CROPS = 64  # of an image, which bounds the cost; the most confident are taken
MOST_TRUST = 0.3  # of a LookCard. At 0.5, the scores rank detections worse again.
DETAIL = 2  # crops are cut from an image of up to twice the detector's side


@dataclass(frozen=True)
class SecondLook:
    network: LookNetwork
    card: LookCard
    task: TaskSpec
    class_count: int

    def refined(self, image: Pixels, size: Size, each: Sequence[Instances], each_nms: Sequence[Nms]) -> list[Instances]:
        """For several lists of one image's detections, each from its NMS.

        `image` may be a scaled copy of the original, which has this `size`.
        """
        return self.applied(self.fields(image, size, each), size, each, each_nms)

    def fields(self, image: Pixels, size: Size, each: Sequence[Instances]) -> list[Floats]:
        """What the network says of each list's best detections. A box that is in several is cut out once."""
        rows = [self._worth_a_look(found) for found in each]
        frames = [look_for(self.task).frames(found[own]) for found, own in zip(each, rows, strict=True) if len(own)]
        fields = np.zeros((0, 0), np.float32)
        if frames:
            distinct, places = np.unique(np.concatenate(frames), axis=0, return_inverse=True)
            in_image = chained(distinct, scale_and_shift(np.divide(size_of(image), size)))
            fields = self.network(cut_crops(image, in_image))[places.ravel()]
        return np.split(fields, np.cumsum([len(own) for own in rows[:-1]], dtype=int))

    def applied(
        self, fields: Sequence[Floats], size: Size, each: Sequence[Instances], each_nms: Sequence[Nms]
    ) -> list[Instances]:
        return [self._applied(*part, size) for part in zip(each, fields, each_nms, strict=True)]

    def _worth_a_look(self, found: Instances) -> NDArray[np.intp]:
        is_worth = (found.confidence > LOWEST_CONFIDENCE) & np.isin(found.classes, self.card.classes)
        return np.flatnonzero(is_worth)[: self.card.most_crops]

    def _applied(self, found: Instances, fields: Floats, nms: Nms, size: Size) -> Instances:
        rows = self._worth_a_look(found)
        if len(rows):
            look, looked = look_for(self.task), found[rows]
            seen = Seen.of(fields, LookSizes.of(self.task, self.class_count))
            sureness = np.minimum(look.sureness(looked, seen) / self.card.full_sureness, 1)
            own_scores = seen.scores[range(len(rows)), looked.classes] * sureness**2
            trust = np.take(self.card.trust, looked.classes)
            confidence = looked.confidence ** (1 - trust) * own_scores**trust
            moved = look.moved(looked, seen)
            boxes = clip_boxes(moved.boxes_xyxy, size).astype(np.float32)
            moved = moved.with_columns(boxes_xyxy=boxes, confidence=confidence.astype(np.float32))
            has_area = areas(boxes) > 0
            found = Instances.concatenate([moved[has_area], found[np.setdiff1d(np.arange(len(found)), rows)]])
        found = found[found.confidence > np.broadcast_to(nms.conf_thres, self.class_count)[found.classes]]
        return nms.suppress(found) if len(rows) else found  # two loose boxes on one object now coincide


@dataclass(frozen=True)
class SecondStage(Predictor):
    """A predictor whose detections get a second look."""

    look: SecondLook
    detail = DETAIL

    def predict_each(
        self,
        images: Sequence[Pixels],
        sizes: Sequence[Size],
        options: PredictOptions,
        each_nms: Sequence[Nms],
        timings: Timings | None = None,
    ) -> list[list[Instances]]:
        first = _for_detector(options)
        pairs = list(zip(images, sizes, strict=True))
        scaled = [scale_image(image, size, first.framing.long_side(size)) for image, size in pairs]
        found = super().predict_each(scaled, sizes, first, [_loosened(nms) for nms in each_nms], timings)
        began = time.perf_counter()
        refined = [self.look.refined(*pair, each, each_nms) for pair, each in zip(pairs, found, strict=True)]
        if timings:
            timings.network += time.perf_counter() - began
        return refined

    def batches(self, sizes: Sequence[Size], options: PredictOptions, batch_size: int) -> list[list[int]]:
        return super().batches(sizes, _for_detector(options), batch_size)


def _for_detector(options: PredictOptions) -> PredictOptions:
    return replace(options, framing=options.framing._replace(detail=1))


def _loosened(nms: Nms) -> Nms:
    """It also keeps the weaker detections that a second look could raise above the threshold."""
    reachable = np.maximum(np.power(nms.conf_thres, 1 / (1 - MOST_TRUST)), LOWEST_CONFIDENCE)
    lowest = np.minimum(nms.conf_thres, reachable)
    return replace(nms, conf_thres=lowest if np.ndim(lowest) else float(lowest))
