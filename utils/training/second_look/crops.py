"""The second look's training batches: crops around the labels, and around the detector's own hits and mistakes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.crops import HIGH, LOW, cut_crops
from utils.core.geometry.affine import chained, determinants, inverted, scale_and_shift
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.datasets.cache import ImageCache
from utils.datasets.labels.mirrored_names import mirrored_classes
from utils.datasets.labels.records import Record
from utils.inference.letterbox import size_of
from utils.settings.training import Plan
from utils.tasks.looks import look_for
from utils.tasks.task import BOXES, Task

BATCH_IMAGES, CROPS_OF_EACH = 16, 3  # crops share images, since a large set must decode them
BATCH_CROPS = BATCH_IMAGES * CROPS_OF_EACH
DETECTED_SHARE = 0.35  # of the crops. From these it learns what is no object, so they are what its score rests on.
SAME_OBJECT_IOU = 0.4
LABEL_NOISE, DETECTION_NOISE = (0.03, 0.14), 0.03  # of each side's place, as a share of the object's length
LABEL_TURN, DETECTION_TURN = 0.12, 0.04  # radians of noise, for oriented boxes


class CropBatch(NamedTuple):
    crops: Pixels  # (B, side, side, 3)
    brightness: Floats  # (B,) factors
    labels: Instances  # in their crops; any for a crop of nothing
    targets: dict[str, NDArray]  # the look's, and `classes` (-1 for nothing) and `labelled` (B, classes)


class Crops:
    """A batch depends only on the seed and the step."""

    def __init__(
        self,
        plan: Plan,
        records: Sequence[Record],
        found: Sequence[Instances],
        images: ImageCache,
        task: Task,
        names: Sequence[str],
    ) -> None:
        """`found` has the detections in the first few of the `records`."""
        self._plan, self._records, self._images, self._task = plan, records, images, task
        self._look = look_for(task.spec)
        self._mirrored_classes = mirrored_classes(names, plan.flip_pairs)
        tables = [record.labels[~task.unscored(record.labels)] for record in records]
        self._labels = Instances.concatenate(tables)
        self.label_counts = np.bincount(self._labels.classes, minlength=len(names))

        # A candidate is a frame in an image, and the row of the label that it shows, or -1. The labels come first.
        first_rows = np.cumsum([0, *map(len, tables)])
        frames, rows = [self._look.frames(self._labels)], [np.arange(len(self._labels))]
        owners = [np.repeat(np.arange(len(records)), np.diff(first_rows))]
        confidences: list[Floats] = [np.zeros(0)]
        for index, detections in enumerate(found):
            labels = records[index].labels
            is_unknown = (BOXES.similarity(detections, labels[task.unscored(labels)]) > SAME_OBJECT_IOU).any(axis=1)
            detections = detections[np.flatnonzero(~is_unknown)]
            overlaps = BOXES.similarity(detections, tables[index])
            best = np.column_stack([np.full(len(detections), SAME_OBJECT_IOU), overlaps]).argmax(axis=1) - 1
            frames.append(self._look.frames(detections))
            rows.append(np.where(best < 0, -1, first_rows[index] + best))
            owners.append(np.full(len(detections), index))
            confidences.append(detections.confidence)
        by_owner = np.argsort(np.concatenate(owners), kind="stable")
        self._frames, self._rows, self._owners = (np.concatenate(parts)[by_owner] for parts in (frames, rows, owners))
        self._is_label = by_owner < len(self._labels)

        # Labels of rare classes come more often, and so do confident detections.
        of_labels = self.label_counts[self._labels.classes] ** -0.5
        of_detections = np.sqrt(np.concatenate(confidences))
        chances = np.r_[_with_sum(of_labels, 1 - DETECTED_SHARE), _with_sum(of_detections, DETECTED_SHARE)]
        self._chance_before = np.r_[0, np.cumsum(chances[by_owner])]

    def batch(self, step: int) -> CropBatch:
        rng = np.random.default_rng([self._plan.seed, step])
        chosen = self._draw_candidates(rng)
        frames = self._disturbed(self._frames[chosen], self._is_label[chosen], rng)
        records = [self._records[owner] for owner in self._owners[chosen[::CROPS_OF_EACH]]]
        crops, labelled = [], np.zeros((BATCH_IMAGES, len(self._mirrored_classes)), np.bool_)
        for index, (record, image) in enumerate(zip(records, self._images.get_many(records), strict=True)):
            own_frames = frames[index * CROPS_OF_EACH : (index + 1) * CROPS_OF_EACH]
            crops.append(cut_crops(image, chained(own_frames, scale_and_shift(np.divide(size_of(image), record.size)))))
            labelled[index, slice(None) if record.labelled_classes is None else list(record.labelled_classes)] = True

        rows, is_mirrored = self._rows[chosen], determinants(frames) < 0
        labels = self._task.with_sides_swapped(self._labels[rows].transformed(inverted(frames)), is_mirrored)
        classes = np.where(is_mirrored, self._mirrored_classes[labels.classes], labels.classes)
        targets = self._look.targets(labels)
        targets |= {"classes": np.where(rows < 0, -1, classes), "labelled": labelled.repeat(CROPS_OF_EACH, axis=0)}
        brightness = 1 + rng.uniform(-1, 1, BATCH_CROPS) * self._plan.hsv_v
        return CropBatch(np.concatenate(crops), brightness, labels, targets)

    def _draw_candidates(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """First the images, by their candidates' chances together, and then a few candidates within each."""
        before = self._chance_before
        owners = self._owners[np.searchsorted(before, rng.uniform(0, before[-1], BATCH_IMAGES), "right") - 1]
        low, high = (before[np.searchsorted(self._owners, owners, side), None] for side in ("left", "right"))
        return np.searchsorted(before, rng.uniform(low, high, (BATCH_IMAGES, CROPS_OF_EACH)), "right").ravel() - 1

    def _disturbed(self, frames: NDArray, is_label: NDArray[np.bool_], rng: np.random.Generator) -> Floats:
        """As a detector might have placed them, and flipped as the run's images are."""
        count = len(frames)
        noise = np.where(is_label, rng.uniform(*LABEL_NOISE, count), DETECTION_NOISE) * (HIGH - LOW)
        low, high = (side + rng.normal(size=(count, 2)).clip(-2.5, 2.5) * noise[:, None] for side in (LOW, HIGH))
        scales = (high - low) / (HIGH - LOW)
        if self._task.can_mirror:
            scales *= np.where(rng.random((count, 2)) < (self._plan.fliplr, self._plan.flipud), -1, 1)
        frames = chained(scale_and_shift(scales, (low + high - scales) / 2), frames)
        if not self._look.turns:
            return frames
        angles = rng.normal(size=count) * np.where(is_label, LABEL_TURN, DETECTION_TURN)
        turns = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], 1).reshape(-1, 2, 2)
        axes = turns @ frames[..., :2]
        origins = frames[..., 2:] + (frames[..., :2] - axes).sum(axis=2, keepdims=True) / 2  # the centre stays
        return np.concatenate([axes, origins], axis=2)


def _with_sum(weights: Floats, total: float) -> Floats:
    return weights * total / max(weights.sum(), 1e-9)
