"""Muon (Jordan et al., 2024) for the hidden filters and Adam for the rest.

A step whose gradient is not finite changes nothing. That is decided by masks on the device, so no step waits for
the host. torch.optim is not used: its Muon takes no filters, and importing it costs a second of start-up.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from utils.training.flat import FlatModel, concatenate

MUON_MOMENTUM = 0.9
ADAM_BETAS = (0.9, 0.99)
MAX_GRADIENT_NORM = 10.0
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5


def orthogonalize(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring each matrix's singular values near 1. All must have the same short side.

    Newton-Schulz runs on the small Gram matrices, stacked, and the result is applied once. For 3x3 filters that is
    under half the arithmetic of iterating on the matrices themselves.
    """
    wide = [matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T for matrix in matrices]
    gram = torch.stack([matrix @ matrix.T for matrix in wide])  # (count, side, side)
    squared_norm = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-20  # bounds the largest singular value, squared
    gram = gram / squared_norm
    a, b, c = NEWTON_SCHULZ
    total = None
    for step in range(NEWTON_SCHULZ_STEPS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        total = factor if total is None else factor @ total
        if step < NEWTON_SCHULZ_STEPS - 1:
            gram = factor @ gram @ factor
    assert total is not None
    total = total * squared_norm.rsqrt()
    return [
        left @ matrix if matrix.shape[0] <= matrix.shape[1] else matrix @ left.T
        for left, matrix in zip(total, matrices, strict=True)
    ]


class Optimizer:
    def __init__(self, model: FlatModel, scale_loss: bool) -> None:
        """`scale_loss` is for fp16, whose small gradients would underflow."""
        self.model = model
        self.scale_loss = scale_loss
        zero = model.state.new_zeros(())
        self.state = {
            "muon_momentum": torch.zeros_like(model.filter_values),
            "adam_mean": torch.zeros_like(model.other_values),
            "adam_square": torch.zeros_like(model.other_values),
            "updates": zero.clone(),
            "skipped_in_a_row": zero.clone(),
            "loss_scale": zero + 1024,
        }
        self._good_statistics = model.statistics.clone()
        self._by_side: dict[int, list[int]] = {}
        for index, weight in enumerate(model.filters):
            self._by_side.setdefault(min(len(weight), weight[0].numel()), []).append(index)

    def backward(self, loss: Tensor) -> None:
        (loss * self.state["loss_scale"] if self.scale_loss else loss).backward()

    @torch.no_grad()
    def step(self, muon_lr: float, adam_lr: float, shrink: float) -> Tensor:
        """Use up the gradients. Returns, as a tensor, whether they were finite and so applied."""
        model, state = self.model, self.state
        parameters = [*model.filters, *model.others]
        gradient = concatenate([parameter.grad for parameter in parameters if parameter.grad is not None])
        for parameter in parameters:
            parameter.grad = None
        norm = gradient.norm() / (state["loss_scale"] if self.scale_loss else 1)
        finite = norm.isfinite()
        applied = finite.float()
        gain = (MAX_GRADIENT_NORM / norm).clamp(max=1) / (state["loss_scale"] if self.scale_loss else 1)
        gradient.mul_(gain).nan_to_num_(0, 0, 0)
        filter_gradient, other_gradient = gradient.split([len(model.filter_values), len(model.other_values)])

        self._muon(filter_gradient, muon_lr, shrink, applied)
        self._adam(other_gradient, adam_lr, applied)
        # A bad forward pass has already written to the batch-norm statistics.
        usable = finite & model.statistics.isfinite()
        model.statistics.copy_(torch.where(usable, model.statistics, self._good_statistics))
        self.accept_statistics()
        state["skipped_in_a_row"].add_(1).mul_(1 - applied)
        if self.scale_loss:
            state["loss_scale"].mul_(torch.where(finite, 2 ** (1 / 1000), 0.5)).clamp_(1, 2**16)
        return finite

    def accept_statistics(self) -> None:
        """Make the present batch-norm statistics the ones that a bad step goes back to."""
        self._good_statistics.copy_(self.model.statistics)

    def _muon(self, gradient: Tensor, lr: float, shrink: float, applied: Tensor) -> None:
        filters, values = self.model.filters, self.model.filter_values
        momentum = self.state["muon_momentum"].lerp_(gradient, applied * (1 - MUON_MOMENTUM))
        nesterov = gradient.lerp_(momentum, MUON_MOMENTUM)
        parts = nesterov.split([weight.numel() for weight in filters]) if filters else ()
        matrices = [part.view(len(weight), -1) for part, weight in zip(parts, filters, strict=True)]
        for indices in self._by_side.values():
            group = [matrices[index] for index in indices]
            for matrix, update in zip(group, orthogonalize(group), strict=True):
                torch.mul(update, max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5, out=matrix)
        values.mul_(1 - shrink * applied).addcmul_(nesterov, -lr * applied)

    def _adam(self, gradient: Tensor, lr: float, applied: Tensor) -> None:
        state = self.state
        updates = state["updates"].add_(applied).clamp(min=1)
        mean = state["adam_mean"].lerp_(gradient, applied * (1 - ADAM_BETAS[0]))
        square = state["adam_square"].lerp_(gradient.square(), applied * (1 - ADAM_BETAS[1]))
        spread = (square / (1 - ADAM_BETAS[1] ** updates)).sqrt() + 1e-8
        self.model.other_values.addcmul_(mean / spread, -lr * applied / (1 - ADAM_BETAS[0] ** updates))
