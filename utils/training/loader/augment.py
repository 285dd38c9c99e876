"""Augmentation is first drawn as random parameters, then applied. One affine map moves pixels and labels alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from utils.core.geometry.affine import determinants
from utils.core.geometry.boxes import Floats, areas
from utils.core.images import PAD_VALUE, Pixels
from utils.core.instances import Instances
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import MIN_VISIBLE
from utils.datasets.labels.mirrored_names import mirrored_classes
from utils.datasets.labels.records import Record, all_labels
from utils.settings.training import Plan
from utils.tasks.task import BOXES, Targets, Task
from utils.training.loader.repeats import focus_weights, repeat_factors

Window = tuple[int, int, int, int]  # left, top, right, bottom on the canvas


@dataclass(frozen=True)
class Patch:
    """One image's part of a canvas. A mosaic has four."""

    record: Record
    matrix: Floats  # (2, 3), from the cached image to the canvas
    window: Window
    mirrored: bool  # left to right


@dataclass(frozen=True)
class Sample:
    """The parameters of one augmented image."""

    layers: list[list[Patch]]  # a layer's patches cover the canvas; mixup blends two layers
    color: Floats  # (3, 3), applied to RGB
    seed: int = 0  # for whatever else is random about it


@dataclass(frozen=True)
class Augmenter:
    settings: Plan
    records: Sequence[Record]
    cache: ImageCache
    names: Sequence[str] = ()  # for flip_pairs
    task: Task = BOXES

    @cached_property
    def repeat_factors(self) -> Floats | None:
        """How often each record is drawn; None for all alike."""
        return repeat_factors(self.records, self.settings.rare_share)

    @cached_property
    def _cumulative_repeats(self) -> list[float] | None:
        return None if self.repeat_factors is None else np.cumsum(self.repeat_factors).tolist()

    @cached_property
    def _focus_weights(self) -> tuple[Floats, list[float]]:
        """Each class's weight, and the cumulative sum of the records' weights."""
        class_weights, record_weights = focus_weights(self.records)
        if self.repeat_factors is not None:
            record_weights = record_weights * self.repeat_factors
        return class_weights, np.cumsum(record_weights).tolist()

    @cached_property
    def _mirrored_classes(self) -> NDArray[np.int64]:
        return mirrored_classes(self.names, self.settings.flip_pairs)

    @cached_property
    def _has_partial_labels(self) -> bool:
        return any(record.labelled_classes is not None for record in self.records)

    def draw(self, rng: Random, record: Record, size: tuple[int, int], zoom: float, mixing: bool) -> Sample:
        """Plan one image of `size` around `record`. `mixing` allows mosaic and mixup."""
        settings = self.settings
        main_records = [record]  # one for each layer
        if mixing and rng.random() < settings.mixup:
            main_records.append(rng.choice(self.records))
        focused = settings.focus > 0 and rng.random() < settings.focus
        weights = self._focus_weights[1] if focused else self._cumulative_repeats

        layers = []
        for main_record in main_records:
            is_mosaic = mixing and rng.random() < settings.mosaic
            windows = _draw_mosaic_windows(rng, size) if is_mosaic else [(0, 0, *size)]
            members = [main_record, *rng.choices(self.records, cum_weights=weights, k=len(windows) - 1)]
            placements = zip(members, windows, strict=True)
            layers.append([self._draw_patch(rng, member, window, zoom, focused) for member, window in placements])
        return Sample(layers, self._draw_color(rng), seed=rng.getrandbits(32))

    def _draw_patch(self, rng: Random, record: Record, window: Window, zoom: float, focused: bool) -> Patch:
        settings = self.settings
        zoom *= 1 + rng.uniform(-1, 1) * settings.scale
        angle = math.radians(rng.uniform(-1, 1) * settings.degrees)
        zoom_x = -zoom if rng.random() < settings.fliplr else zoom
        zoom_y = -zoom if rng.random() < settings.flipud else zoom
        linear = [
            (zoom_x * math.cos(angle), -zoom_y * math.sin(angle)),
            (zoom_x * math.sin(angle), zoom_y * math.cos(angle)),
        ]
        if settings.shear:  # drawn only then, so that other runs keep their random numbers
            along_x, along_y = (math.tan(math.radians(rng.uniform(-1, 1) * settings.shear)) for _ in "xy")
            linear = (np.array([[1, along_x], [along_y, 1]]) @ linear).tolist()
        width, height = self.cache.size(record)
        subject = None
        if focused and len(record.labels):
            subject = self._draw_subject(rng, record, width / record.size[0])
        rows = []
        for (by_x, by_y), start, end in zip(linear, window[:2], window[2:], strict=True):
            # Any crop of an image larger than its window is equally likely, so that little is padding.
            slack = abs(abs(by_x) * width + abs(by_y) * height - (end - start)) / 2
            shifts = [-slack, slack]
            if subject:  # keep to the crops that hold this object, or as much of it as they can
                x, y, box_width, box_height = subject
                room = max(end - start - abs(by_x) * box_width - abs(by_y) * box_height, 0) / 2
                shifts = [min(max(side - by_x * x - by_y * y, -slack), slack) for side in (-room, room)]
            center = (start + end) / 2 + rng.uniform(*shifts)
            center += rng.uniform(-1, 1) * settings.translate * (end - start)
            rows.append((by_x, by_y, center - (by_x * width + by_y * height) / 2))
        return Patch(record, np.array(rows), window, zoom_x < 0)

    def _draw_subject(self, rng: Random, record: Record, scale: float) -> list[float]:
        """One object: its centre's offset from the image's centre, and its sides, in the cached image's pixels."""
        labels = record.labels
        class_weights, _ = self._focus_weights
        (index,) = rng.choices(range(len(labels)), class_weights[labels.classes].tolist())
        left, top, right, bottom = labels.boxes_xyxy[index].tolist()
        width, height = record.size
        box = (left + right - width) / 2, (top + bottom - height) / 2, right - left, bottom - top
        return [scale * length for length in box]

    def _draw_color(self, rng: Random) -> Floats:
        """Hue, saturation and value as one matrix: a rotation about the grey axis, a stretch from it, and a scale."""
        angle = rng.uniform(-1, 1) * self.settings.hsv_h * math.tau
        saturation = 1 + rng.uniform(-1, 1) * self.settings.hsv_s
        value = 1 + rng.uniform(-1, 1) * self.settings.hsv_v
        grey = np.full((3, 3), 1 / 3)
        quarter_turn = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
        return value * (grey + saturation * (math.cos(angle) * (np.eye(3) - grey) + math.sin(angle) * quarter_turn))

    def render(self, sample: Sample, canvas: Pixels) -> None:
        """Paint the sample over all of the (H, W, 3) canvas."""
        self._render_layer(sample.layers[0], canvas)
        for layer in sample.layers[1:]:
            other = np.empty_like(canvas)
            self._render_layer(layer, other)
            cv2.addWeighted(canvas, 0.5, other, 0.5, 0, dst=canvas)
        cv2.transform(canvas, sample.color, dst=canvas)

    def _render_layer(self, patches: Sequence[Patch], canvas: Pixels) -> None:
        for patch in patches:
            left, top, right, bottom = patch.window
            # OpenCV puts a pixel's centre at whole coordinates; boxes put its corner there.
            rows = zip(patch.matrix.tolist(), (left, top), strict=True)
            matrix = np.array([(x, y, shift + (x + y - 1) / 2 - start) for (x, y, shift), start in rows])
            image, part = self.cache.get(patch.record), canvas[top:bottom, left:right]
            cv2.warpAffine(image, matrix, (right - left, bottom - top), dst=part, borderValue=(PAD_VALUE,) * 3)

    def labels(self, samples: Sequence[Sample]) -> Instances:
        """The objects on the samples' canvases, with all their columns, and `image`: the index of their sample."""
        patches, sample_indices = [], []
        for index, sample in enumerate(samples):
            for layer in sample.layers:
                patches += layer
                sample_indices += [index] * len(layer)
        labels = all_labels([patch.record for patch in patches])

        def per_object(per_patch: ArrayLike) -> NDArray:
            return np.asarray(per_patch)[labels.image]

        sizes = per_object([patch.record.size for patch in patches])
        cached_sizes = per_object([self.cache.size(patch.record) for patch in patches])
        cached = labels.clipped(np.hstack([np.zeros_like(sizes), sizes])).scaled(cached_sizes / sizes)
        matrices = per_object([patch.matrix for patch in patches])
        whole = self.task.with_sides_swapped(cached.transformed(matrices), determinants(matrices) < 0)
        cut = whole.clipped(per_object([patch.window for patch in patches]))
        cut = cut.with_columns(image=per_object(sample_indices))
        if self.settings.flip_pairs:
            mirrored = per_object([patch.mirrored for patch in patches])
            cut = cut.with_columns(classes=np.where(mirrored, self._mirrored_classes[cut.classes], cut.classes))
        is_visible = areas(cut.boxes_xyxy) > MIN_VISIBLE * areas(whole.boxes_xyxy)
        return cut[is_visible]

    def unlabelled(self, samples: Sequence[Sample]) -> Targets:
        """`patches_xyxy` (B, P, 4), and `unlabelled` (B, P, classes): those that each patch's set does not label.

        With no partly labelled set, there are none.
        """
        if not self._has_partial_labels:
            return {}
        patch_count = 8 if self.settings.mixup else 4
        windows = np.zeros((len(samples), patch_count, 4), np.float32)
        unlabelled = np.zeros((len(samples), patch_count, len(self.names)), np.bool_)
        for index, sample in enumerate(samples):
            for slot, patch in enumerate(patch for layer in sample.layers for patch in layer):
                windows[index, slot] = patch.window
                if (labelled := patch.record.labelled_classes) is not None:
                    is_unlabelled = ~np.isin(np.arange(len(self.names)), list(labelled))
                    unlabelled[index, slot] = is_unlabelled[self._mirrored_classes] if patch.mirrored else is_unlabelled
        return {"patches_xyxy": windows, "unlabelled": unlabelled}


def _draw_mosaic_windows(rng: Random, size: tuple[int, int]) -> list[Window]:
    """Four windows that meet at a random point, in a random order."""
    width, height = size
    x, y = (round(side * rng.uniform(0.25, 0.75)) for side in size)
    windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    rng.shuffle(windows)
    return windows
