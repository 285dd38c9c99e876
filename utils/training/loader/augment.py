"""Augmentation is first drawn as parameters, then applied. One affine map per tile moves pixels and boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from utils.core.boxes import Floats, areas
from utils.core.images import PAD_VALUE, Pixels
from utils.core.instances import Instances
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import MIN_VISIBLE
from utils.datasets.mirror import mirrored_classes
from utils.labels.records import Record, all_labels
from utils.settings.schema import TrainSettings
from utils.training.loader.repeats import focus_weights, repeat_factors

Window = tuple[int, int, int, int]  # left, top, right, bottom on the canvas


@dataclass(frozen=True)
class Tile:
    record: Record
    matrix: Floats  # (2, 3), from the cached image to the canvas
    window: Window
    mirrored: bool  # left to right


@dataclass(frozen=True)
class Sample:
    layers: list[list[Tile]]  # a layer's tiles cover the canvas; mixup blends two layers
    color: Floats  # (3, 3), applied to RGB


@dataclass(frozen=True)
class Augmenter:
    settings: TrainSettings
    records: Sequence[Record]
    cache: ImageCache
    names: Sequence[str] = ()  # for flip_pairs

    @cached_property
    def factors(self) -> Floats | None:
        """How often each record is drawn; None for all alike."""
        return repeat_factors(self.records, self.settings.rare_share)

    @cached_property
    def _running_factors(self) -> list[float] | None:
        return None if self.factors is None else np.cumsum(self.factors).tolist()

    @cached_property
    def _focus_weights(self) -> tuple[Floats, list[float]]:
        """Of each class, and the records' as a running sum."""
        classes, images = focus_weights(self.records)
        return classes, np.cumsum(images if self.factors is None else images * self.factors).tolist()

    @cached_property
    def _in_mirror(self) -> NDArray[np.int64]:
        return mirrored_classes(self.names, self.settings.flip_pairs)

    def draw(self, rng: Random, record: Record, size: tuple[int, int], zoom: float, mixing: bool) -> Sample:
        """Plan one picture of `size` around `record`. `mixing` allows mosaic and mixup."""
        firsts = [record]
        if mixing and rng.random() < self.settings.mixup:
            firsts.append(rng.choice(self.records))
        layers = []
        width, height = size
        focused = self.settings.focus > 0 and rng.random() < self.settings.focus
        weights = self._focus_weights[1] if focused else self._running_factors
        for first in firsts:
            if mixing and rng.random() < self.settings.mosaic:
                x, y = (round(side * rng.uniform(0.25, 0.75)) for side in size)
                windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
                rng.shuffle(windows)
            else:
                windows = [(0, 0, width, height)]
            members = [first, *rng.choices(self.records, cum_weights=weights, k=len(windows) - 1)]
            layers.append([self._draw_tile(rng, *pair, zoom, focused) for pair in zip(members, windows, strict=True)])
        return Sample(layers, self._draw_color(rng))

    def _draw_tile(self, rng: Random, record: Record, window: Window, zoom: float, focused: bool) -> Tile:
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
        subject = self._draw_subject(rng, record, width / record.size[0]) if focused and len(record.labels) else None
        rows = []
        for (by_x, by_y), start, end in zip(linear, window[:2], window[2:], strict=True):
            # Any crop of an image larger than its window is equally likely, so that little is padding.
            slack = abs(abs(by_x) * width + abs(by_y) * height - (end - start)) / 2
            shifts = [-slack, slack]
            if subject:  # but only among those that hold it, as nearly as they can
                x, y, box_width, box_height = subject
                room = max(end - start - abs(by_x) * box_width - abs(by_y) * box_height, 0) / 2
                shifts = [min(max(side - by_x * x - by_y * y, -slack), slack) for side in (-room, room)]
            center = (start + end) / 2 + rng.uniform(*shifts)
            center += rng.uniform(-1, 1) * settings.translate * (end - start)
            rows.append((by_x, by_y, center - (by_x * width + by_y * height) / 2))
        return Tile(record, np.array(rows), window, zoom_x < 0)

    def _draw_subject(self, rng: Random, record: Record, scale: float) -> list[float]:
        """One object: its centre, from the image's, and its sides, in the cached image's pixels."""
        (index,) = rng.choices(range(len(record.labels)), self._focus_weights[0][record.labels.classes].tolist())
        (left, top, right, bottom), (width, height) = record.labels.boxes_xyxy[index].tolist(), record.size
        box = (left + right - width) / 2, (top + bottom - height) / 2, right - left, bottom - top
        return [scale * each for each in box]

    def _draw_color(self, rng: Random) -> Floats:
        """Hue, saturation and value as one matrix: a turn about the grey axis, a stretch from it, and a gain."""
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

    def _render_layer(self, tiles: Sequence[Tile], canvas: Pixels) -> None:
        for tile in tiles:
            left, top, right, bottom = tile.window
            # OpenCV puts a pixel's centre at whole coordinates; boxes put its corner there.
            rows = zip(tile.matrix.tolist(), (left, top), strict=True)
            matrix = np.array([(x, y, shift + (x + y - 1) / 2 - start) for (x, y, shift), start in rows])
            image, part = self.cache.get(tile.record), canvas[top:bottom, left:right]
            cv2.warpAffine(image, matrix, (right - left, bottom - top), dst=part, borderValue=(PAD_VALUE,) * 3)

    def labels(self, samples: Sequence[Sample]) -> Instances:
        """The objects on the samples' canvases, with a column `image`: the place of each one's sample."""
        placed = [(number, tile) for number, sample in enumerate(samples) for layer in sample.layers for tile in layer]
        tiles = [tile for _, tile in placed]
        labels = all_labels([tile.record for tile in tiles])

        def per_object(per_tile: ArrayLike) -> NDArray:
            return np.asarray(per_tile)[labels.image]

        sizes = per_object([tile.record.size for tile in tiles])
        cached_sizes = per_object([self.cache.size(tile.record) for tile in tiles])
        cached = labels.clipped(np.hstack([np.zeros_like(sizes), sizes])).scaled(cached_sizes / sizes)
        whole = cached.transformed(per_object([tile.matrix for tile in tiles]))
        cut = whole.clipped(per_object([tile.window for tile in tiles]))
        cut = cut.with_columns(image=per_object([number for number, _ in placed]))
        if self.settings.flip_pairs:
            mirrored = per_object([tile.mirrored for tile in tiles])
            cut = cut.with_columns(classes=np.where(mirrored, self._in_mirror[cut.classes], cut.classes))
        return cut[(areas(cut.boxes_xyxy) > MIN_VISIBLE * areas(whole.boxes_xyxy)) & ~cut.crowd]
