"""Muon (Jordan et al., 2024) for hidden convolution weights and Adam for the rest; or Adam, AdamW or SGD for all.

torch.optim is not used: its Muon takes no 4-D weights, and importing it costs a second of start-up.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from utils.settings.training import Plan
from utils.training.optimization.flat import FlatModel

MUON_MOMENTUM = 0.9
ADAM_BETAS = (0.9, 0.99)
ADAM_CONV_SHARE = 0.1  # of adam_lr, where Adam trains the convolution weights too
MAX_GRADIENT_NORM = 10.0
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 3
SGD_REFERENCE_BATCH = 64  # the batch size that `weight_decay` is given for
# The names under which a checkpoint stores two factors of a fine-tune. `fine_tuning_factors` explains them.
LR_MULTIPLIERS = "pace"
KERNEL_NORMS = "filter_unit"


def peak_learning_rates(plan: Plan) -> tuple[float, float]:
    """Of the hidden convolution weights, and of the other parameters."""
    if plan.optimizer == "SGD":
        return plan.lr0, plan.lr0
    if plan.optimizer == "Muon":
        return plan.muon_lr, plan.adam_lr
    return plan.adam_lr * ADAM_CONV_SHARE, plan.adam_lr


def orthogonalize(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring each matrix's singular values near 1. All must have the same short side.

    Newton-Schulz runs on the small Gram matrices, stacked, and the result is applied once. For 3x3 kernels that is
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
    def __init__(self, model: FlatModel, settings: Plan, factors: Mapping[str, Tensor]) -> None:
        """`factors` comes from `fine_tuning_factors`. From scratch it is empty."""
        self.model = model
        self._settings = settings
        self._conv_count = len(model.conv_values)
        self._values = model.state[: self._conv_count + len(model.other_values)]
        # Muon takes the first values, and Adam the others.
        self._muon_count = self._conv_count if settings.optimizer == "Muon" else 0
        adam_values = self._values[self._muon_count :]
        # How each flat tensor of the state is laid out.
        self._layouts = {LR_MULTIPLIERS: model.parameter_layout, KERNEL_NORMS: model.conv_layout}
        if settings.optimizer == "SGD":
            self._layouts["velocity"] = model.parameter_layout
            self.state = {"velocity": torch.zeros_like(self._values), **factors}
        else:
            adam_layout = model.other_layout if settings.optimizer == "Muon" else model.parameter_layout
            self._layouts |= {"adam_mean": adam_layout, "adam_square": adam_layout}
            if settings.optimizer == "Muon":
                self._layouts["muon_momentum"] = model.conv_layout
            self.state = {
                "muon_momentum": torch.zeros_like(self._values[: self._muon_count]),
                "adam_mean": torch.zeros_like(adam_values),
                "adam_square": torch.zeros_like(adam_values),
                "updates": model.state.new_zeros(()),
                **factors,
            }
        # Weights whose matrices have the same short side are orthogonalized together.
        self._by_short_side: dict[int, list[int]] = {}
        for index, weight in enumerate(model.conv_weights):
            self._by_short_side.setdefault(min(len(weight), weight[0].numel()), []).append(index)

    def stored_state(self) -> dict[str, Tensor]:
        """In a form that any device can resume from."""
        return {
            name: self._layouts[name].to_stored(tensor) if name in self._layouts else tensor
            for name, tensor in self.state.items()
        }

    def load_state(self, stored: Mapping[str, Tensor]) -> None:
        stored_factors = stored.keys() & {LR_MULTIPLIERS, KERNEL_NORMS}
        for name in {*self.state, *stored_factors}:
            tensor = self._layouts[name].from_stored(stored[name]) if name in self._layouts else stored[name]
            self.state[name] = tensor.to(self.model.device, copy=True)

    def step(self, gradient: Tensor, lr_multiplier: Tensor, weight_decay: Tensor) -> Tensor:
        """Apply a flat gradient, which is overwritten. Returns whether it was finite; if not, nothing has changed."""
        conv_count, kind = self._conv_count, self._settings.optimizer
        conv_lr, other_lr = (peak * lr_multiplier for peak in peak_learning_rates(self._settings))
        if kind == "SGD":
            other_lr = other_lr * self.state.get(LR_MULTIPLIERS, 1)
        elif LR_MULTIPLIERS in self.state:
            conv_multipliers, other_multipliers = self.state[LR_MULTIPLIERS].tensor_split([conv_count])
            gradient[:conv_count] *= self.state[KERNEL_NORMS]
            conv_lr = conv_lr * conv_multipliers * self.state[KERNEL_NORMS]
            other_lr = other_lr * other_multipliers
            weight_decay = weight_decay * conv_multipliers

        norm = gradient.dot(gradient).sqrt()
        is_finite = norm.isfinite()
        gradient.mul_((MAX_GRADIENT_NORM / norm).clamp(max=1)).nan_to_num_(0, 0, 0)
        # Every change is multiplied by this 1 or 0. An `if` would make the host wait for the device.
        applied = is_finite.float()
        if kind == "Muon":
            self._muon(gradient[:conv_count], conv_lr, weight_decay, applied)
            self._adam(gradient[conv_count:], other_lr, applied)
        elif kind == "SGD":
            self._sgd(gradient, other_lr, applied)
        else:
            if kind == "AdamW":
                self.model.conv_values.mul_(1 - weight_decay * applied)
            lr = torch.cat([conv_lr.expand(conv_count), other_lr.expand(len(gradient) - conv_count)])
            self._adam(gradient, lr, applied)
        return is_finite

    def _sgd(self, gradient: Tensor, lr: Tensor, applied: Tensor) -> None:
        settings = self._settings
        momentum = settings.momentum
        decay = settings.weight_decay * settings.batch_size / SGD_REFERENCE_BATCH
        gradient[: self._conv_count].add_(self.model.conv_values, alpha=decay)
        velocity = self.state["velocity"].mul_(1 - applied * (1 - momentum)).addcmul_(gradient, applied)
        self._values.addcmul_(gradient.add_(velocity, alpha=momentum), -lr * applied)

    def _muon(self, gradient: Tensor, lr: Tensor, weight_decay: Tensor, applied: Tensor) -> None:
        values = self.model.conv_values
        momentum = self.state["muon_momentum"].lerp_(gradient, applied * (1 - MUON_MOMENTUM))
        nesterov = gradient.lerp_(momentum, MUON_MOMENTUM)
        layout = self.model.conv_layout
        matrices = layout.rows(nesterov)
        for indices in self._by_short_side.values():
            group = [matrices[index] for index in indices]
            for matrix, update in zip(group, orthogonalize(group), strict=True):
                torch.mul(update, max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5, out=matrix)
        values.mul_(1 - weight_decay * applied).addcmul_(nesterov, -lr * applied)

    def _adam(self, gradient: Tensor, lr: Tensor, applied: Tensor) -> None:
        state = self.state
        updates = state["updates"].add_(applied).clamp(min=1)
        mean = state["adam_mean"].lerp_(gradient, applied * (1 - ADAM_BETAS[0]))
        square = state["adam_square"].lerp_(gradient.square(), applied * (1 - ADAM_BETAS[1]))
        # Not by **: in older releases of torch, that copies the number to the device and waits for it.
        mean_correction, square_correction = (1 - torch.pow(beta, updates) for beta in ADAM_BETAS)
        deviation = (square / square_correction).sqrt() + 1e-8
        self._values[self._muon_count :].addcmul_(mean / deviation, -lr * applied / mean_correction)
