"""Muon (Jordan et al., 2024) for the hidden filters and Adam for the rest; or else Adam, AdamW or SGD for all.

torch.optim is not used: its Muon takes no filters, and importing it costs a second of start-up.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from utils.settings.schema import TrainSettings
from utils.training.optimization.flat import FlatModel

MUON_MOMENTUM = 0.9
ADAM_BETAS = (0.9, 0.99)
ADAM_FILTER_SHARE = 0.1  # of adam_lr, where Adam trains the filters too
MAX_GRADIENT_NORM = 10.0
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
SCALES = ("pace", "filter_unit")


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


def peak_rates(settings: TrainSettings) -> tuple[float, float]:
    """Of the filters, and of the rest."""
    if settings.optimizer == "SGD":
        return settings.lr0, settings.lr0
    return settings.muon_lr if settings.optimizer == "Muon" else settings.adam_lr * ADAM_FILTER_SHARE, settings.adam_lr


class Optimizer:
    def __init__(self, model: FlatModel, settings: TrainSettings, scales: Mapping[str, Tensor]) -> None:
        """`scales` comes from `learning_scales`. From scratch it is empty."""
        self.model, self._settings = model, settings
        self._filter_count = len(model.filter_values)
        self._values = model.state[: self._filter_count + len(model.other_values)]
        # Muon takes the first values, and Adam the others.
        self._muon_count = self._filter_count if settings.optimizer == "Muon" else 0
        adam_values = self._values[self._muon_count :]
        # How each flat tensor of the state is laid out.
        self._layouts = {"pace": model.parameter_layout, "filter_unit": model.filter_layout}
        if settings.optimizer == "SGD":
            self._layouts["velocity"] = model.parameter_layout
            self.state = {"velocity": torch.zeros_like(self._values), **scales}
        else:
            adam_layout = model.other_layout if settings.optimizer == "Muon" else model.parameter_layout
            self._layouts |= {"adam_mean": adam_layout, "adam_square": adam_layout}
            if settings.optimizer == "Muon":
                self._layouts["muon_momentum"] = model.filter_layout
            self.state = {
                "muon_momentum": torch.zeros_like(self._values[: self._muon_count]),
                "adam_mean": torch.zeros_like(adam_values),
                "adam_square": torch.zeros_like(adam_values),
                "updates": model.state.new_zeros(()),
                **scales,
            }
        self._by_side: dict[int, list[int]] = {}
        for index, weight in enumerate(model.filters):
            self._by_side.setdefault(min(len(weight), weight[0].numel()), []).append(index)

    def stored_state(self) -> dict[str, Tensor]:
        """In a form that any device can resume from."""
        return {
            name: self._layouts[name].to_stored(tensor) if name in self._layouts else tensor
            for name, tensor in self.state.items()
        }

    def load_state(self, stored: Mapping[str, Tensor]) -> None:
        for name in {*self.state, *(scale for scale in SCALES if scale in stored)}:
            tensor = self._layouts[name].from_stored(stored[name]) if name in self._layouts else stored[name]
            self.state[name] = tensor.to(self.model.device, copy=True)

    def step(self, gradient: Tensor, factor: Tensor, shrink: Tensor) -> Tensor:
        """Apply a flat gradient, which is used up. Returns whether it was finite; if not, nothing has changed."""
        count, kind = self._filter_count, self._settings.optimizer
        filter_lr, other_lr = (rate * factor for rate in peak_rates(self._settings))
        if kind == "SGD":
            other_lr = other_lr * self.state.get("pace", 1)
        elif "pace" in self.state:
            filter_pace, other_pace = self.state["pace"].tensor_split([count])
            gradient[:count] *= self.state["filter_unit"]
            filter_lr, other_lr = filter_lr * filter_pace * self.state["filter_unit"], other_lr * other_pace
            shrink = shrink * filter_pace
        norm = gradient.dot(gradient).sqrt()
        applied = norm.isfinite()
        gradient.mul_((MAX_GRADIENT_NORM / norm).clamp(max=1)).nan_to_num_(0, 0, 0)
        if kind == "Muon":
            self._muon(gradient[:count], filter_lr, shrink, applied.float())
            self._adam(gradient[count:], other_lr, applied.float())
        elif kind == "SGD":
            self._sgd(gradient, other_lr, applied.float())
        else:
            self.model.filter_values.mul_(1 - shrink * applied * (kind == "AdamW"))
            self._adam(
                gradient, torch.cat([filter_lr.expand(count), other_lr.expand(len(gradient) - count)]), applied.float()
            )
        return applied

    def _sgd(self, gradient: Tensor, lr: Tensor, applied: Tensor) -> None:
        momentum, decay = self._settings.momentum, self._settings.weight_decay * (self._settings.batch_size or 64) / 64
        gradient[: self._filter_count].add_(self.model.filter_values, alpha=decay)
        velocity = self.state["velocity"].mul_(1 - applied * (1 - momentum)).addcmul_(gradient, applied)
        self._values.addcmul_(gradient.add_(velocity, alpha=momentum), -lr * applied)

    def _muon(self, gradient: Tensor, lr: Tensor, shrink: Tensor, applied: Tensor) -> None:
        values = self.model.filter_values
        momentum = self.state["muon_momentum"].lerp_(gradient, applied * (1 - MUON_MOMENTUM))
        nesterov = gradient.lerp_(momentum, MUON_MOMENTUM)
        matrices = self.model.filter_layout.rows(nesterov)
        for indices in self._by_side.values():
            group = [matrices[index] for index in indices]
            for matrix, update in zip(group, orthogonalize(group), strict=True):
                torch.mul(update, max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5, out=matrix)
        values.mul_(1 - shrink * applied).addcmul_(nesterov, -lr * applied)

    def _adam(self, gradient: Tensor, lr: Tensor, applied: Tensor) -> None:
        state = self.state
        updates = state["updates"].add_(applied).clamp(min=1)
        mean = state["adam_mean"].lerp_(gradient, applied * (1 - ADAM_BETAS[0]))
        square = state["adam_square"].lerp_(gradient.square(), applied * (1 - ADAM_BETAS[1]))
        # Not by **: in older releases of torch, that copies the number to the device and waits for it.
        mean_correction, square_correction = (1 - torch.pow(beta, updates) for beta in ADAM_BETAS)
        spread = (square / square_correction).sqrt() + 1e-8
        self._values[self._muon_count :].addcmul_(mean / spread, -lr * applied / mean_correction)
