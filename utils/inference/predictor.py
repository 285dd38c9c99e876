"""Images -> letterbox or tiles -> back end -> NMS -> detections in the original images' pixels."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.arrays import beside, concatenated, wait_for
from utils.core.images import Pixels, fitted_size, scale_image
from utils.core.instances import Instances
from utils.core.tiling import Framing, tile_windows
from utils.inference.backends.base import Backend
from utils.inference.letterbox import network_batch, padded_size, size_of, with_long_side
from utils.inference.nms import Nms
from utils.inference.tiles import merge_tiles
from utils.storage.card import ModelCard
from utils.tasks.boxes import BOXES
from utils.tasks.task import Outputs, Task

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
    task: Task = BOXES

    def predict(
        self, images: Sequence[Pixels], sizes: Sequence[Size], options: PredictOptions, timings: Timings | None = None
    ) -> list[Instances]:
        """Each image's detections, most confident first. The images must be one of the groups of `batches`.

        `sizes` holds the original sizes. Each image is already scaled to `options.framing.long_side(size)`.
        """
        if not options.framing.tile:
            return self._predict_whole(images, sizes, options, timings)
        return [self._predict_tiles(image, size, options, timings) for image, size in zip(images, sizes, strict=True)]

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
        self, images: Sequence[Pixels], sizes: Sequence[Size], options: PredictOptions, timings: Timings | None
    ) -> list[Instances]:
        outputs = self._outputs(images, sizes, options.canvas, timings)
        if options.augment:
            views = [outputs]
            for scale, mirrored in AUGMENTED_VIEWS:
                views.append(self._view(images, sizes, options.canvas, timings, scale, mirrored))
            outputs = {name: concatenated([view[name] for view in views], axis=1) for name in outputs}

        began = time.perf_counter()
        found = []
        for index in range(len(images)):
            image_outputs = {name: values[index] for name, values in outputs.items()}
            cells, classes = options.nms.select(image_outputs["boxes_xyxy"], image_outputs["scores"])
            found.append(self.task.decode(image_outputs, cells, classes))
        if timings:
            timings.nms += time.perf_counter() - began
        return found

    def _predict_tiles(self, image: Pixels, size: Size, options: PredictOptions, timings: Timings | None) -> Instances:
        framing, scaled_size = options.framing, size_of(image)
        windows = tile_windows(scaled_size, framing.imgsz, framing.overlap)
        if len(windows) == 1:
            return self._predict_whole([image], [size], options, timings)[0]

        tiles = [image[top:bottom, left:right] for left, top, right, bottom in windows]
        in_tiles = []
        for start in range(0, len(tiles), TILES_AT_ONCE):
            batch = tiles[start : start + TILES_AT_ONCE]
            in_tiles += self._predict_whole(batch, [size_of(tile) for tile in batch], options, timings)
        whole_image = scale_image(image, scaled_size, framing.imgsz)
        (in_whole,) = self._predict_whole([whole_image], [scaled_size], options, timings)
        # Anything smaller than the overlap lies whole in some tile, where it is seen far better.
        long_sides = (in_whole.boxes_xyxy[:, 2:] - in_whole.boxes_xyxy[:, :2]).max(axis=1)
        large = in_whole[long_sides > framing.imgsz * framing.overlap]
        found = options.nms.suppress(merge_tiles(in_tiles, windows, large, options.nms.agnostic))
        return found.scaled(np.divide(size, scaled_size, dtype=np.float32))

    def _view(
        self,
        images: Sequence[Pixels],
        sizes: Sequence[Size],
        canvas: Size | None,
        timings: Timings | None,
        scale: float,
        mirrored: bool,
    ) -> Outputs:
        """The outputs for smaller, and perhaps mirrored, copies of the images."""
        if mirrored:
            images = [image[:, ::-1] for image in images]
        smaller = [with_long_side(image, round(max(image.shape) * scale)) for image in images]
        outputs = self._outputs(smaller, sizes, canvas, timings)
        if not mirrored:
            return outputs
        boxes = outputs["boxes_xyxy"][..., [2, 1, 0, 3]]  # mirroring swaps the left and the right edge
        widths = np.array([width for width, _ in sizes], np.float32)[:, None, None]
        boxes[..., ::2] = beside(boxes, widths) - boxes[..., ::2]
        return {**outputs, "boxes_xyxy": boxes}

    def _outputs(
        self, images: Sequence[Pixels], sizes: Sequence[Size], canvas: Size | None, timings: Timings | None
    ) -> Outputs:
        """The network's outputs, with the boxes in the original images' pixels."""
        fitted, batch, shifts = network_batch(images, canvas, self.card.stride, self.card.centered)
        began = time.perf_counter()
        outputs = self.backend(batch)
        boxes = outputs["boxes_xyxy"]
        if timings:
            wait_for(boxes)
            timings.network += time.perf_counter() - began

        sizes_xyxy = np.array([size * 2 for size in sizes], np.float32)[:, None]  # (B, 1, 4)
        scales = sizes_xyxy / np.array([size_of(image) * 2 for image in fitted], np.float32)[:, None]
        shifts_xyxy = np.tile(shifts, 2)[:, None]
        boxes = (boxes - beside(boxes, shifts_xyxy)) * beside(boxes, scales)
        return {**outputs, "boxes_xyxy": boxes.clip(min=0).clip(max=beside(boxes, sizes_xyxy))}
