"""Scaled images -> letterbox -> back end -> NMS -> detections in the original images' pixels."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from utils.boxes import Floats
from utils.devices.description import DeviceInfo
from utils.images import Pixels, scale_image
from utils.inference.arrays import Array, beside, concatenated
from utils.inference.card import Card
from utils.inference.detections import Detections
from utils.inference.letterbox import fitting_side, letterbox, padded_size
from utils.inference.nms import Nms

AUGMENTED_VIEWS = (0.83, True), (0.67, False)  # each one's scale, and whether it is mirrored


class Backend(Protocol):
    """Any thread may call one."""

    name: str
    card: Card
    device: DeviceInfo

    def __call__(self, images: Pixels) -> tuple[Array, Array]:
        """(B, H, W, 3) RGB -> boxes (B, N, 4) as xyxy pixels, and scores (B, N, classes) in 0..1.

        Torch leaves them on its GPU, for NMS. `on_host` fetches them.
        """


def predict(
    backend: Backend, images: Sequence[Pixels], sizes: Sequence[tuple[int, int]], nms: Nms, augment: bool = False
) -> list[Detections]:
    """`sizes` holds each image's width and height before it was scaled. `augment` pools two more views of each."""
    found = list(_candidates(backend, images, sizes))
    for scale, mirrored in AUGMENTED_VIEWS if augment else ():
        views = [_scaled(each[:, :: -1 if mirrored else 1], round(max(each.shape) * scale)) for each in images]
        for index, (boxes, scores) in enumerate(_candidates(backend, views, sizes)):
            if mirrored:
                boxes = boxes[:, [2, 1, 0, 3]]
                boxes[:, ::2] = sizes[index][0] - boxes[:, ::2]
            found[index] = concatenated([found[index][0], boxes]), concatenated([found[index][1], scores])
    return [nms(boxes, scores) for boxes, scores in found]


def same_size_batches(sizes: Sequence[tuple[int, int]], card: Card, batch_size: int) -> list[list[int]]:
    """Only images of one padded size share a batch, so an image's result does not depend on its neighbours."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, size in enumerate(sizes):
        groups.setdefault(card.size or padded_size(size, card.stride), []).append(index)
    return [each[start : start + batch_size] for each in groups.values() for start in range(0, len(each), batch_size)]


def network_batch(card: Card, images: Sequence[Pixels]) -> tuple[list[Pixels], Pixels, Floats]:
    """-> the images, shrunk where a fixed input is too small for them, and what `letterbox` gives for those."""
    largest = max(each.shape[1] for each in images), max(each.shape[0] for each in images)
    size = card.size or padded_size(largest, card.stride)
    fitted = [_scaled(each, min(fitting_side(_size(each), size), max(_size(each)))) for each in images]
    return fitted, *letterbox(fitted, size, card.centered)


def _candidates(
    backend: Backend, images: Sequence[Pixels], sizes: Sequence[tuple[int, int]]
) -> Iterator[tuple[Array, Array]]:
    """For each image: every cell's box, in the original's pixels, and its scores."""
    fitted, batch, shifts = network_batch(backend.card, images)
    boxes, scores = backend(batch)
    limits = np.array([size * 2 for size in sizes], np.float32)[:, None]  # (B, 1, 4)
    scales = limits / np.array([_size(image) * 2 for image in fitted], np.float32)[:, None]
    boxes = (boxes - beside(boxes, np.tile(shifts, 2)[:, None])) * beside(boxes, scales)
    return zip(boxes.clip(min=0).clip(max=beside(boxes, limits)), scores, strict=True)


def _size(image: Pixels) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _scaled(image: Pixels, long_side: int) -> Pixels:
    return scale_image(image, _size(image), long_side)
