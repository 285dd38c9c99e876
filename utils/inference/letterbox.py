"""The one letterbox: an image already scaled to its long side is padded to a multiple of the stride."""

from collections.abc import Sequence

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.images import PAD_VALUE, Pixels, scale_image
from utils.core.logs import warn
from utils.errors import InputError
from utils.storage.card import ModelCard


def round_up(side: int, stride: int) -> int:
    return (side + stride - 1) // stride * stride


def fit_imgsz(imgsz: int, stride: int) -> int:
    if imgsz % stride:
        warn(f"--imgsz {imgsz} is not a multiple of the model's stride, {stride}. Using {round_up(imgsz, stride)}.")
    return round_up(imgsz, stride)


def input_sides(imgsz: Sequence[int], card: ModelCard) -> list[int]:
    """From --imgsz: one side, or the height and the width."""
    if len(imgsz) > 2:
        raise InputError("--imgsz takes one side, or a height and a width.")
    return [fit_imgsz(side, card.stride) for side in imgsz or [card.imgsz]]


def padded_size(size: tuple[int, int], stride: int) -> tuple[int, int]:
    return round_up(size[0], stride), round_up(size[1], stride)


def input_shape(card: ModelCard) -> tuple[int, int, int, int]:
    """(B, 3, H, W) of an export's input, or of a typical one if it takes any."""
    width, height = card.size or (card.imgsz, card.imgsz)
    return card.batch_size or 1, 3, height, width


def letterbox(images: Sequence[Pixels], size: tuple[int, int], centered: bool) -> tuple[Pixels, Floats]:
    """The (B, H, W, 3) batch of that `size`, and the (B, 2) shift of each image's boxes in it.

    The shift is half the padding even where that is odd, as in YOLOv5, so that its weights give the same boxes.
    """
    batch = np.full((len(images), size[1], size[0], 3), PAD_VALUE, np.uint8)
    padding = np.subtract(size, [size_of(image) for image in images], dtype=np.float32)
    shifts = padding / 2 if centered else np.zeros_like(padding)
    for canvas, image, (left, top) in zip(batch, images, shifts.astype(int), strict=True):
        canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    return batch, shifts


def network_batch(
    images: Sequence[Pixels], canvas: tuple[int, int] | None, stride: int, centered: bool
) -> tuple[list[Pixels], Pixels, Floats]:
    """The images, shrunk where a fixed canvas is too small for them, and then `letterbox`'s batch and shifts."""
    largest = max(image.shape[1] for image in images), max(image.shape[0] for image in images)
    size = canvas or padded_size(largest, stride)
    fitted = [_shrunk_to_fit(image, size) for image in images]
    batch, shifts = letterbox(fitted, size, centered)
    return fitted, batch, shifts


def _shrunk_to_fit(image: Pixels, canvas: tuple[int, int]) -> Pixels:
    size = size_of(image)
    longest_that_fits = min(room * max(size) // side for room, side in zip(canvas, size, strict=True))
    return with_long_side(image, min(max(longest_that_fits, 1), max(size)))


def size_of(image: Pixels) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def with_long_side(image: Pixels, long_side: int) -> Pixels:
    return scale_image(image, size_of(image), long_side)
