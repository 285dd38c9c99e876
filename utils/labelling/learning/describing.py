"""A box as a vector of frozen features, and the regression that learns from such vectors at once."""

import torch
from torch import Tensor
from torch.nn import functional

from models.encoder import FEATURE_STRIDE
from utils.labelling.learning.box_tensors import sides_of

INNER_ZOOM, INNER_PARTS = 0.8, 2  # the middle of a box tells what the object is
OUTER_ZOOM, OUTER_PARTS, OUTER_CHANNELS, OUTER_WEIGHT = 1.6, 4, 48, 1.5  # and its surroundings how well it fits
SIZE_WEIGHT = 0.2


class BoxDescriber:
    """For one picture's (C, rows, columns) features."""

    def __init__(self, features: Tensor) -> None:
        self._sums = functional.pad(features.cumsum(1).cumsum(2), (1, 0, 1, 0))  # an integral image

    def contents(self, boxes_xyxy: Tensor) -> Tensor:
        """(n, D), for naming."""
        log_sides = SIZE_WEIGHT * sides_of(boxes_xyxy).log()
        return torch.cat([_part_means(self._sums, boxes_xyxy, INNER_ZOOM, INNER_PARTS), log_sides], 1)

    def with_surroundings(self, boxes_xyxy: Tensor) -> Tensor:
        """(n, more than D), for placing."""
        outer = _part_means(self._sums[:OUTER_CHANNELS], boxes_xyxy, OUTER_ZOOM, OUTER_PARTS)
        return torch.cat([self.contents(boxes_xyxy), OUTER_WEIGHT * outer], 1)

    def middles(self, boxes_xyxy: Tensor) -> Tensor:
        """(n, C), to compare with single cells."""
        return _part_means(self._sums, boxes_xyxy, INNER_ZOOM / 2, 1)


def _part_means(sums: Tensor, boxes_xyxy: Tensor, zoom: float, parts: int) -> Tensor:
    """(n, C * parts * parts): the mean features in each part of each zoomed box. Outside the picture they are 0."""
    centers = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2 / FEATURE_STRIDE
    sides = sides_of(boxes_xyxy).clamp(min=4) * zoom / FEATURE_STRIDE
    edges = centers[..., None] + sides[..., None] * torch.linspace(-0.5, 0.5, parts + 1)  # (n, xy, parts + 1)
    edges = 2 * edges / torch.tensor([[sums.shape[2] - 1], [sums.shape[1] - 1]]) - 1
    corners = torch.stack(torch.broadcast_tensors(edges[:, 0, None, :], edges[:, 1, :, None]), -1)
    at_corners = functional.grid_sample(sums[None], corners.flatten(1, 2)[None], "bilinear", "border", True)[0]
    totals = at_corners.unflatten(2, (parts + 1, parts + 1)).diff(dim=2).diff(dim=3)  # (C, n, parts, parts)
    return (totals * parts / sides.prod(1)[:, None, None]).transpose(0, 1).flatten(1)


class KernelRidge:
    """Ridge regression with a Gaussian kernel. It is one linear solve, so there is no training run."""

    def __init__(self, inputs: Tensor, targets: Tensor, sharpness: float, penalty: float) -> None:
        """`sharpness` is relative to the usual squared distance between two of the (N, D) `inputs`."""
        self._mean = inputs.mean(0)
        self._inputs = inputs - self._mean
        self._squares = self._inputs.square().sum(1)
        self._scale = sharpness / max(2 * float(self._squares.mean()), 0.1)
        kernel = self._kernel(inputs)
        kernel.diagonal().add_(penalty)
        self._weights = torch.cholesky_solve(targets, torch.linalg.cholesky(kernel))

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._kernel(inputs) @ self._weights

    def _kernel(self, inputs: Tensor) -> Tensor:
        centred = inputs - self._mean
        distances = torch.addmm(
            centred.square().sum(1, keepdim=True) + self._squares, centred, self._inputs.T, alpha=-2
        )
        return distances.mul_(-self._scale).exp_()
