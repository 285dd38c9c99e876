"""The one letterbox: an image already scaled to its long side sits top left, padded to a multiple of the stride."""

from collections.abc import Sequence

import numpy as np

from utils.images import PAD_VALUE, Pixels
from utils.logs import warn


def round_up(side: int, stride: int) -> int:
    return -(-side // stride) * stride


def fit_imgsz(imgsz: int, stride: int) -> int:
    if imgsz % stride:
        warn(f"--imgsz {imgsz} is not a multiple of the model's stride, {stride}. Using {round_up(imgsz, stride)}.")
    return round_up(imgsz, stride)


def padded_size(size: tuple[int, int], stride: int) -> tuple[int, int]:
    return round_up(size[0], stride), round_up(size[1], stride)


def letterbox(images: Sequence[Pixels], stride: int) -> Pixels:
    """-> (B, H, W, 3), the smallest batch that holds them all."""
    width, height = padded_size((max(each.shape[1] for each in images), max(each.shape[0] for each in images)), stride)
    batch = np.full((len(images), height, width, 3), PAD_VALUE, np.uint8)
    for canvas, image in zip(batch, images, strict=True):
        canvas[: image.shape[0], : image.shape[1]] = image
    return batch
