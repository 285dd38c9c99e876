"""Scaled images -> letterbox -> back end -> NMS -> detections in the original images' pixels."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from utils.boxes import Floats
from utils.images import Pixels
from utils.inference.detections import Detections
from utils.inference.letterbox import letterbox
from utils.inference.nms import Nms


class Backend(Protocol):
    names: tuple[str, ...]
    stride: int

    def __call__(self, images: Pixels) -> tuple[Floats, Floats]:
        """(B, H, W, 3) RGB -> boxes (B, N, 4) as xyxy pixels, and scores (B, N, classes) in 0..1."""


def predict(backend: Backend, images: Sequence[Pixels], sizes: Sequence[tuple[int, int]], nms: Nms) -> list[Detections]:
    """`sizes` holds each image's width and height before it was scaled."""
    results = []
    for image, size, boxes, scores in zip(images, sizes, *backend(letterbox(images, backend.stride)), strict=True):
        limits = np.array(size * 2, np.float32)
        scale = limits / np.array(image.shape[1::-1] * 2, np.float32)
        results.append(nms(np.minimum(np.maximum(boxes * scale, 0), limits), scores))
    return results
