"""Apply a whole batch's augmentation at once, on the device that holds the images.

It paints what Augmenter.render paints, from the same drawn parameters, with no read-back to the host.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from utils.core.images import PAD_VALUE
from utils.core.logs import log, progress_bar
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Record
from utils.training.loader.augment import Sample
from utils.training.parallel.memory import free_memory

DEVICE_SHARE = 0.25  # of a GPU's free memory, which the images may take
PATCHES = 4  # of a mosaic
IMAGES_AT_ONCE = 16  # painting holds about 130 bytes a pixel


def stored_bytes(records: Sequence[Record], cache: ImageCache) -> int:
    return sum(4 * (width + 2) * (height + 2) for width, height in map(cache.size, records))


class Painter:
    def __init__(self, records: Sequence[Record], cache: ImageCache, device: torch.device) -> None:
        # Every image end to end, a pixel to an int32. Each has a border of padding, so a point outside it needs
        # only to be clamped.
        self._pixels = torch.empty(stored_bytes(records, cache) // 4, dtype=torch.int32, device=device)
        self._numbers = {record: number for number, record in enumerate(records)}
        layout, start = [], 0
        for image in progress_bar(cache.get_many(records), desc=f"Copying to {device}", total=len(records)):
            framed = np.pad(image, ((1, 1), (1, 1), (0, 1)), constant_values=PAD_VALUE)
            packed = torch.from_numpy(framed.view(np.int32).reshape(-1))
            self._pixels[start : start + len(packed)] = packed
            layout.append((start, framed.shape[1], framed.shape[0]))
            start += len(packed)
        self._layout = torch.tensor(layout, device=device)  # (images, 3): start, width, height

    def encode(self, samples: Sequence[Sample]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """-> patches (layers, B, PATCHES, 11): canvas-to-image map, window, image; and colours (B, 3, 3)."""
        patches = np.zeros((max(len(sample.layers) for sample in samples), len(samples), PATCHES, 11), np.float32)
        for layer in range(len(patches)):
            for row, sample in enumerate(samples):
                # A sample with no mixup is blended with itself.
                for column, patch in enumerate(sample.layers[layer % len(sample.layers)]):
                    inverse = cv2.invertAffineTransform(patch.matrix).ravel()
                    patches[layer, row, column] = (*inverse, *patch.window, self._numbers[patch.record])
        return patches, np.array([sample.color for sample in samples], np.float32)

    def paint(self, patches: Tensor, colors: Tensor, size: tuple[int, int]) -> Tensor:
        """-> (B, H, W, 3) uint8."""
        parts = zip(patches.split(IMAGES_AT_ONCE, dim=1), colors.split(IMAGES_AT_ONCE), strict=True)
        return torch.cat([self._paint_part(*part, size) for part in parts])

    def _paint_part(self, patches: Tensor, colors: Tensor, size: tuple[int, int]) -> Tensor:
        canvas = self._paint_layer(patches[0], size)
        if len(patches) > 1:
            canvas = canvas.lerp_(self._paint_layer(patches[1], size), 0.5)
        return (canvas.flatten(1, 2) @ colors.mT).round_().clamp_(0, 255).to(torch.uint8).view_as(canvas)

    def _paint_layer(self, patches: Tensor, size: tuple[int, int]) -> Tensor:
        x, y = (torch.arange(side, device=patches.device) + 0.5 for side in size)
        y = y[:, None]
        owners = torch.zeros((len(patches), size[1], size[0]), dtype=torch.int64, device=patches.device)  # (B, H, W)
        for index in range(1, PATCHES):
            left, top, right, bottom = patches[:, index, 6:10].T[..., None, None]
            owners.masked_fill_(((x > left) & (x < right)) & ((y > top) & (y < bottom)), index)

        def per_pixel(values: Tensor) -> Tensor:  # (B, PATCHES) -> (B, H, W)
            return values.gather(1, owners.flatten(1)).view_as(owners)

        start, width, height = map(per_pixel, self._layout[patches[..., 10].long()].unbind(2))
        corners, weights = [], []
        for row, side in ((0, width), (3, height)):
            by_x, by_y, shift = map(per_pixel, patches[..., row : row + 3].unbind(2))
            # Less a half for pixel centres, plus one for the border.
            position = torch.minimum((by_x * x + by_y * y + shift + 0.5).clamp_(min=0), side - 1)
            corners.append(torch.minimum(position.long(), side - 2))
            weights.append((position - corners[-1])[..., None])
        first = start + corners[1] * width + corners[0]

        def read(index: Tensor) -> Tensor:  # (B, H, W) -> (B, H, W, 3)
            return self._pixels[index][..., None].view(torch.uint8)[..., :3].float()

        upper = read(first).lerp_(read(first + 1), weights[0])
        lower = read(first + width).lerp_(read(first + width + 1), weights[0])
        return upper.lerp_(lower, weights[1])


def choose_painter(
    augment_on: str, records: Sequence[Record], cache: ImageCache, device: torch.device
) -> Painter | None:
    """None where the host is to augment the images."""
    if augment_on == "host":
        return None
    needed = stored_bytes(records, cache)
    if augment_on == "auto" and (device.type != "cuda" or needed >= DEVICE_SHARE * free_memory(device)):
        return None
    log(f"The training images ({needed / 1e6:,.0f} MB) stay on {device} and are augmented there.")
    return Painter(records, cache, device)
