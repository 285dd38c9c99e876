"""Scaled images -> letterbox -> back end -> NMS -> detections in the original images' pixels."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from utils.boxes import Floats
from utils.images import Pixels
from utils.inference.detections import Detections
from utils.inference.letterbox import letterbox, padded_size
from utils.inference.nms import Nms


class Backend(Protocol):
    names: tuple[str, ...]
    stride: int
    centered: bool

    def __call__(self, images: Pixels) -> tuple[Floats, Floats]:
        """(B, H, W, 3) RGB -> boxes (B, N, 4) as xyxy pixels, and scores (B, N, classes) in 0..1."""


def predict(backend: Backend, images: Sequence[Pixels], sizes: Sequence[tuple[int, int]], nms: Nms) -> list[Detections]:
    """`sizes` holds each image's width and height before it was scaled."""
    largest = max(image.shape[1] for image in images), max(image.shape[0] for image in images)
    batch, shifts = letterbox(images, padded_size(largest, backend.stride), backend.centered)
    results = []
    for image, size, shift, boxes, scores in zip(images, sizes, shifts, *backend(batch), strict=True):
        limits = np.array(size * 2, np.float32)
        scale = limits / np.array(image.shape[1::-1] * 2, np.float32)
        results.append(nms(np.minimum(np.maximum((boxes - np.tile(shift, 2)) * scale, 0), limits), scores))
    return results
