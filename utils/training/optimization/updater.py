"""The tensors that training changes: the weights, their average, the optimizer's state and the epoch's losses."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from itertools import compress

import torch
from torch import Tensor

from models.detector import DetectionModel
from utils.errors import LookonceError
from utils.settings.training import Plan
from utils.storage.checkpoints import without_frozen
from utils.tasks.box_loss import NORMALIZER
from utils.tasks.loss_terms import LossTerm
from utils.torch_utils import memory_format
from utils.training.optimization.fine_tuning import batch_norms, fine_tuning_factors, frozen_layers, pretrained_norms
from utils.training.optimization.flat import FlatModel
from utils.training.optimization.optimizer import Optimizer

MAX_SKIPPED_STEPS = 30
FIRST_LOSS_SCALE = 16.0  # for fp16. The losses are sums, so they are already about a hundred times their means.


class WeightUpdater:
    """A step that is not finite changes nothing. Masks on the device decide that, so no step waits for the host."""

    def __init__(
        self,
        model: DetectionModel,
        plan: Plan,
        losses: Sequence[LossTerm],
        precision: str,
        pretrained: Collection[str] = (),
    ) -> None:
        """`model` must be on its device already. `pretrained` names the tensors that a new run's start has filled."""
        self.model = model.train()
        self.precision = precision
        self.loss_weights = {name: weight for term in losses for name, weight in term.weights.items()}
        self._plan = plan
        frozen = frozen_layers(plan.freeze, model)
        model.freeze(frozen)
        layout = memory_format(next(model.parameters()).device)

        # The exponential moving average (EMA) of the weights is what is validated, and what val and detect load.
        self.ema = deepcopy(model)
        self.ema_state = FlatModel(self.ema, layout).state
        self.ema.eval().requires_grad_(False)

        if not plan.data_parallel:
            model.fold_frozen(frozen)
        self._live = FlatModel(model, layout)
        has_factors = pretrained or (model.encoder and model.encoder.learnt)
        factors = fine_tuning_factors(model, self._live, pretrained, plan.pretrained_rate) if has_factors else {}
        self._optimizer = Optimizer(self._live, plan, factors)

        # Each layer keeps only its last batch's statistics, and `update` averages them. So their momentum can follow
        # the schedule inside a CUDA graph, and a bad pass leaves no trace.
        for norm in batch_norms(model).values():
            norm.momentum = 1.0
        self._fixed: dict[str, Tensor] = {}
        if pretrained and plan.fix_statistics:
            self._fix_statistics(pretrained_norms(model, pretrained))
        self._statistics = self._live.statistics.clone()

        self._loss_sums = self.ema_state.new_zeros(len(self.loss_weights) + 1)  # each loss, and last the count of steps
        self._skipped_in_a_row = self.ema_state.new_zeros(())
        self._loss_scale = self.ema_state.new_full((), FIRST_LOSS_SCALE)

    def backward(self, sums: Mapping[str, Tensor]) -> None:
        """Add the gradients of the loss terms' sums. `update` divides them by the normalizer."""
        loss = torch.stack([sums[name] * weight for name, weight in self.loss_weights.items()]).sum()
        if self.precision == "fp16":
            loss = loss * self._loss_scale
        loss.backward()

    @torch.no_grad()
    def update(self, sums: Mapping[str, Tensor], rank_count: int, hyperparameters: Tensor) -> None:
        """Apply and clear the gradients. `sums` is over all ranks, and `hyperparameters` is as in the schedule."""
        lr_multiplier, weight_decay, ema_weight, batch_norm_momentum = hyperparameters.unbind()
        normalizer = sums[NORMALIZER].clamp(min=1)
        # DDP has averaged the ranks' gradients. This makes them those of one process on the whole batch.
        gradient = self._live.take_gradient().mul_(rank_count / normalizer)
        if self.precision == "fp16":
            gradient /= self._loss_scale
        applied = self._optimizer.step(gradient, lr_multiplier, weight_decay)

        latest = self._live.statistics
        self._statistics.lerp_(torch.where(applied & latest.isfinite(), latest, self._statistics), batch_norm_momentum)
        latest.copy_(self._statistics)
        self.ema_state.lerp_(self._live.state, ema_weight)

        losses = torch.stack([sums[name] for name in self.loss_weights]) / normalizer
        self._loss_sums[:-1] += torch.where(applied, losses, 0)
        self._loss_sums[-1] += applied
        self._skipped_in_a_row.add_(1).masked_fill_(applied, 0)
        if self.precision == "fp16":  # the scale doubles in 1,000 good steps, and halves at each bad one
            self._loss_scale.mul_(torch.where(applied, 2 ** (1 / 1000), 0.5)).clamp_(2**-10, 2**16)

    def take_mean_losses(self) -> dict[str, float]:
        """Each loss's mean since the last call; empty if every step was skipped."""
        *totals, steps = self._loss_sums.tolist()
        self._loss_sums.zero_()
        if not steps:
            return {}
        return {name: total / steps for name, total in zip(self.loss_weights, totals, strict=True)}

    def check_health(self) -> None:
        """Raise if training has broken down. This waits for the device, so it is not called on every step."""
        live_state = self._live.state
        if self._skipped_in_a_row < MAX_SKIPPED_STEPS and live_state.isfinite().all():
            return
        fix = "Lower lr0" if self._plan.optimizer == "SGD" else "Lower muon_lr and adam_lr"
        if self.precision != "fp32":
            fix += ", or use --precision fp32"
        raise LookonceError(f"the loss is no longer finite, so training has stopped. Saved weights are intact. {fix}.")

    def state_tensors(self) -> dict[str, Tensor]:
        return {**self._own_tensors(), **self._optimizer.stored_state(), **self._fixed}

    def load(self, ema_weights: Mapping[str, Tensor], state_tensors: Mapping[str, Tensor]) -> None:
        self.ema.load_state_dict(ema_weights)
        self._optimizer.load_state(state_tensors)
        if "fixed_norms" in state_tensors:
            self._fix_statistics(state_tensors["fixed_norms"])
        for name, tensor in self._own_tensors().items():
            tensor.copy_(state_tensors[name])
        self._statistics.copy_(self._live.statistics)

    def _own_tensors(self) -> dict[str, Tensor]:
        weights = without_frozen(self.model.state_dict())
        return {
            **{f"live.{name}": tensor for name, tensor in weights.items() if tensor.is_floating_point()},
            "loss_sums": self._loss_sums,
            "skipped_in_a_row": self._skipped_in_a_row,
            "loss_scale": self._loss_scale,
        }

    def _fix_statistics(self, chosen: Tensor) -> None:
        self._fixed["fixed_norms"] = chosen
        for norm in compress(batch_norms(self.model).values(), chosen.tolist()):
            norm.eval()
