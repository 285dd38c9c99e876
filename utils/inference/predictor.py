"""Images -> letterbox or tiles -> back end -> NMS -> detections in the original images' pixels."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from utils.core.arrays import Array, beside, concatenated, on_host, wait_for
from utils.core.geometry.affine import chained, move_points, scale_and_shift
from utils.core.images import Pixels, fitted_size, scale_image
from utils.core.instances import Instances
from utils.core.tiling import Framing, tile_windows
from utils.inference.backends.base import Backend
from utils.inference.letterbox import network_batch, padded_size, size_of, with_long_side
from utils.inference.nms import Nms
from utils.inference.tiles import merge_tiles
from utils.storage.card import ModelCard
from utils.tasks.registry import task_for
from utils.tasks.task import Outputs, Task, View

Size = tuple[int, int]  # width and height

AUGMENTED_VIEWS = (0.83, True), (0.67, False)  # each one's scale, and whether it is mirrored
TILES_AT_ONCE = 8


@dataclass(frozen=True)
class PredictOptions:
    """All that may differ between two calls of one predictor."""

    framing: Framing
    nms: Nms
    canvas: Size | None = None  # what each image is padded to; None pads it to the next multiple of the stride
    augment: bool = False  # pool two more views of each image


@dataclass
class Timings:
    """Seconds, added up over the calls that are given this."""

    network: float = 0.0
    nms: float = 0.0


@dataclass(frozen=True)
class Predictor:
    """A model that is ready to run. Nothing in it changes, so any number of threads may call it."""

    backend: Backend
    card: ModelCard
    path: Path  # of an ensemble, the first member's
    detail: ClassVar[int] = 1  # of the `Framing` that it takes

    @cached_property
    def task(self) -> Task:
        return task_for(self.card.task)

    def predict(
        self, images: Sequence[Pixels], sizes: Sequence[Size], options: PredictOptions, timings: Timings | None = None
    ) -> list[Instances]:
        """Each image's detections, most confident first. The images must be one of the groups of `batches`.

        `sizes` holds the original sizes. Each image is already scaled to `options.framing.long_side(size)`.
        """
        return [found for (found,) in self.predict_each(images, sizes, options, [options.nms], timings)]

    def predict_each(
        self,
        images: Sequence[Pixels],
        sizes: Sequence[Size],
        options: PredictOptions,
        each_nms: Sequence[Nms],
        timings: Timings | None = None,
    ) -> list[list[Instances]]:
        """For each image, what each of these keeps in place of `options.nms`. The network runs only once."""
        if not options.framing.tile:
            return self._predict_whole(images, sizes, options, each_nms, timings)
        pairs = zip(images, sizes, strict=True)
        return [self._predict_tiles(image, size, options, each_nms, timings) for image, size in pairs]

    def batches(self, sizes: Sequence[Size], options: PredictOptions, batch_size: int) -> list[list[int]]:
        """Indices into the original `sizes`. A batch has one padded size, so no result depends on its neighbours."""
        if options.framing.tile:
            batch_size = 1  # its tiles are a batch
        groups: dict[Size, list[int]] = {}
        for index, size in enumerate(sizes):
            scaled = fitted_size(size, options.framing.long_side(size))
            groups.setdefault(options.canvas or padded_size(scaled, self.card.stride), []).append(index)
        batches = []
        for group in groups.values():
            batches += [group[start : start + batch_size] for start in range(0, len(group), batch_size)]
        return batches

    def runtime(self) -> dict[str, Any]:
        """The back end and the device, as --json gives them."""
        return {"backend": self.backend.name, "device": self.backend.device.to_dict()}

    def _predict_whole(
        self,
        images: Sequence[Pixels],
        sizes: Sequence[Size],
        options: PredictOptions,
        each_nms: Sequence[Nms],
        timings: Timings | None,
    ) -> list[list[Instances]]:
        passes = [self._pass(images, sizes, options.canvas, timings)]
        for scale, mirrored in AUGMENTED_VIEWS if options.augment else ():
            shown = [image[:, ::-1] for image in images] if mirrored and self.task.can_mirror else images
            smaller = [with_long_side(image, round(max(image.shape) * scale)) for image in shown]
            passes.append(self._pass(smaller, sizes, options.canvas, timings, mirrored and self.task.can_mirror))

        began = time.perf_counter()
        found = [[self._detections(views, nms) for nms in each_nms] for views in zip(*passes, strict=True)]
        if timings:
            timings.nms += time.perf_counter() - began
        return found

    def _detections(self, views: Sequence[tuple[Outputs, View]], nms: Nms) -> Instances:
        """Of one image. NMS chooses among the cells of all its views."""
        first_outputs, first_view = views[0]

        def pooled(name: str) -> Array:
            return concatenated([outputs[name] for outputs, _ in views]) if len(views) > 1 else first_outputs[name]

        corners = pooled("corners") if "corners" in first_outputs else None
        cells, classes = nms.select(pooled("boxes_xyxy"), pooled("scores"), corners)
        if len(views) == 1:
            return self.task.decode(first_outputs, cells, classes, first_view)

        parts, ranks, first_cell = [], [], 0
        for outputs, view in views:
            is_own = (cells >= first_cell) & (cells < first_cell + len(outputs["scores"]))
            parts.append(self.task.decode(outputs, cells[is_own] - first_cell, classes[is_own], view))
            ranks.append(np.flatnonzero(on_host(is_own)))
            first_cell += len(outputs["scores"])
        return Instances.concatenate(parts)[np.argsort(np.concatenate(ranks))]

    def _predict_tiles(
        self, image: Pixels, size: Size, options: PredictOptions, each_nms: Sequence[Nms], timings: Timings | None
    ) -> list[Instances]:
        framing, scaled_size = options.framing, size_of(image)
        windows = tile_windows(scaled_size, framing.imgsz, framing.overlap)
        if len(windows) == 1:
            return self._predict_whole([image], [size], options, each_nms, timings)[0]

        tiles = [image[top:bottom, left:right] for left, top, right, bottom in windows]
        in_tiles = []
        for start in range(0, len(tiles), TILES_AT_ONCE):
            batch = tiles[start : start + TILES_AT_ONCE]
            in_tiles += self._predict_whole(batch, [size_of(tile) for tile in batch], options, each_nms, timings)
        whole_image = scale_image(image, scaled_size, framing.imgsz)
        (in_whole,) = self._predict_whole([whole_image], [scaled_size], options, each_nms, timings)
        found = []
        for nms, of_whole, *of_tiles in zip(each_nms, in_whole, *in_tiles, strict=True):
            # Anything smaller than the overlap lies whole in some tile, where it is seen far better.
            long_sides = (of_whole.boxes_xyxy[:, 2:] - of_whole.boxes_xyxy[:, :2]).max(axis=1)
            large = of_whole[long_sides > framing.imgsz * framing.overlap]
            merged = nms.suppress(merge_tiles(of_tiles, windows, large, nms.agnostic, self.task))
            found.append(merged.scaled(np.divide(size, scaled_size, dtype=np.float32)))
        return found

    def _pass(
        self,
        images: Sequence[Pixels],
        sizes: Sequence[Size],
        canvas: Size | None,
        timings: Timings | None,
        mirrored: bool = False,
    ) -> list[tuple[Outputs, View]]:
        """Each image's outputs, with the boxes in its original's pixels. `mirrored` says that it is a mirror image."""
        fitted, batch, shifts = network_batch(images, canvas, self.card.stride, self.card.centered)
        began = time.perf_counter()
        outputs = self.backend(batch)
        if timings:
            wait_for(outputs["boxes_xyxy"])
            timings.network += time.perf_counter() - began
        outputs = dict(self.task.completed(outputs))

        sizes_xyxy = np.array([size * 2 for size in sizes], np.float32)[:, None]  # (B, 1, 4)
        scales = sizes_xyxy / np.array([size_of(image) * 2 for image in fitted], np.float32)[:, None]
        boxes = outputs["boxes_xyxy"]
        boxes = (boxes - beside(boxes, np.tile(shifts, 2)[:, None])) * beside(boxes, scales)
        boxes = boxes.clip(min=0).clip(max=beside(boxes, sizes_xyxy))
        to_images = scale_and_shift(scales[:, 0, :2], -shifts * scales[:, 0, :2])  # (B, 2, 3): the same, for shapes
        if mirrored:
            boxes = boxes[..., [2, 1, 0, 3]]  # mirroring swaps the left and the right edge
            boxes[..., ::2] = beside(boxes, sizes_xyxy[..., :1]) - boxes[..., ::2]
            to_images = chained(to_images, scale_and_shift((-1, 1), np.multiply(sizes, (1, 0))))
        outputs["boxes_xyxy"] = boxes
        if "corners" in outputs:
            corners = outputs["corners"]
            outputs["corners"] = move_points(corners.reshape(len(corners), -1, 2), to_images).reshape(corners.shape)
        return [
            ({name: values[index] for name, values in outputs.items()}, View(size_of(batch[0]), to_image))
            for index, to_image in enumerate(to_images)
        ]
