"""Augment cached features with their images: the affine map that moves a patch's pixels moves its tokens too."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.encoder import FEATURE_STRIDE
from utils.core.geometry.boxes import Floats
from utils.datasets.labels.records import Record
from utils.training.loader.augment import Patch, Sample
from utils.training.loader.feature_cache import FeatureCache

CHANNEL_DROPOUT = 0.1
MIRRORED_IMAGES = 12
RIDGE = 0.01


class FeatureWarp:
    def __init__(self, cache: FeatureCache, records: Sequence[Record]) -> None:
        self.cache = cache
        self._records = records

    def render(self, samples: Sequence[Sample], size: tuple[int, int]) -> Tensor:
        """-> (B, C, H / 16, W / 16), channels-last."""
        columns, rows = (side // FEATURE_STRIDE for side in size)
        centers = (np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).reshape(-1, 2) + 0.5) * FEATURE_STRIDE
        channels = self.cache.section.feature_channels
        batch = torch.zeros(len(samples), len(centers), channels)
        for sample, canvas in zip(samples, batch, strict=True):
            for layer in sample.layers:
                for patch in layer:
                    inside = (centers >= patch.window[:2]) & (centers < patch.window[2:])
                    cells = np.flatnonzero(inside.all(axis=1))
                    canvas.index_add_(0, torch.from_numpy(cells), self._read(patch, centers[cells]))
            is_kept = np.random.default_rng(sample.seed).random(channels) >= CHANNEL_DROPOUT
            factor = 1 / (len(sample.layers) * (1 - CHANNEL_DROPOUT))  # mixup is a mean of its layers
            canvas *= torch.from_numpy(np.where(is_kept, factor, 0).astype(np.float32))
        return batch.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def _read(self, patch: Patch, centers_xy: Floats) -> Tensor:
        """The (n, C) features that land on these points of the canvas."""
        tokens = self.cache.of_record(patch.record)
        grid_size = np.array([tokens.shape[1], tokens.shape[0]])
        inverse = cv2.invertAffineTransform(patch.matrix)
        shares = (centers_xy @ inverse[:, :2].T + inverse[:, 2]) / self.cache.canvas_size(patch.record)
        indices, weights = _bilinear_taps(shares, grid_size)
        features = functional.embedding_bag(
            torch.from_numpy(indices), tokens.flatten(0, 1), per_sample_weights=torch.from_numpy(weights), mode="sum"
        )
        return features @ self.mirror_map if patch.mirrored else features

    def _mirrored_tokens(self, record: Record) -> Tensor:
        """The tokens of the mirrored image, each at the place of the part of the image that it shows."""
        return self.cache.of_input(np.ascontiguousarray(self.cache.canvas(record)[:, ::-1])).flip(1)

    @cached_property
    def mirror_map(self) -> Tensor:
        """(C, C): turns a token into what it would be in the mirrored image, by least squares on a few images.

        A token tells which side of an object it lies on, so moving it is not enough. This stands in for running
        the encoder on every mirrored image too, which would double the cache's time and size.
        """
        records = self._records[:: max(len(self._records) // MIRRORED_IMAGES, 1)][:MIRRORED_IMAGES]
        plain = torch.cat([self.cache.of_record(record).flatten(0, 1) for record in records])
        mirrored = torch.cat([self._mirrored_tokens(record).flatten(0, 1) for record in records])
        # Mirroring twice changes nothing, so each pair counts both ways. The ridge pulls the map toward no change.
        sources, targets = torch.cat([plain, mirrored]), torch.cat([mirrored, plain])
        ridge = torch.eye(plain.shape[1]) * RIDGE * len(sources)
        return torch.linalg.solve(sources.T @ sources + ridge, sources.T @ targets + ridge)


def _bilinear_taps(shares_xy: Floats, grid_size: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """For (n, 2) points as shares of a grid's sides: the four nearest cells and their weights, which are 0 outside."""
    position = (shares_xy * grid_size - 0.5).clip(0, grid_size - 1)
    first = position.astype(np.int64)
    (left, top), (right, bottom) = first.T, np.minimum(first + 1, grid_size - 1).T
    along_x, along_y = (position - first).T
    columns = grid_size[0]
    indices = [top * columns + left, top * columns + right, bottom * columns + left, bottom * columns + right]
    weights = [(1 - along_x) * (1 - along_y), along_x * (1 - along_y), (1 - along_x) * along_y, along_x * along_y]
    is_inside = ((shares_xy >= 0) & (shares_xy <= 1)).all(axis=1, keepdims=True)
    return np.stack(indices, 1), np.where(is_inside, np.stack(weights, 1), 0).astype(np.float32)
