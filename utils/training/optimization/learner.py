"""The tensors that training changes: the weights, their average, the optimizer's state and the epoch's losses."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import compress

import torch
from torch import Tensor

from models.detector import DetectionModel
from models.transfer import Kept
from utils.errors import LookonceError
from utils.settings.schema import TrainSettings
from utils.torch_utils import memory_format
from utils.training.optimization.fine_tuning import batch_norms, frozen_layers, learning_scales, trained_norms
from utils.training.optimization.flat import FlatModel
from utils.training.optimization.optimizer import Optimizer

MAX_SKIPPED_STEPS = 30
FIRST_LOSS_SCALE = 16.0  # for fp16. The losses are sums, so they are already about a hundred times their means.


class Learner:
    """A step that is not finite changes nothing. Masks on the device decide that, so no step waits for the host."""

    def __init__(
        self, model: DetectionModel, settings: TrainSettings, precision: str, kept: Kept | None = None
    ) -> None:
        """`model` must be on its device already. `kept` says which of its weights are trained ones."""
        self.model = model.train()
        self.settings = settings
        self.precision = precision
        frozen = frozen_layers(settings.freeze, model)
        model.freeze(frozen)
        layout = memory_format(next(model.parameters()).device)
        # The exponential moving average (EMA) of the weights is what is validated, and what val and detect load.
        self.ema = deepcopy(model)
        self.ema_state = FlatModel(self.ema, layout).state
        self.ema.eval().requires_grad_(False)
        if not settings.data_parallel:
            model.fold_frozen(frozen)
        self._live = FlatModel(model, layout)
        rate = settings.pretrained_rate
        scales = learning_scales(model, self._live, kept, rate) if kept and rate is not None else {}
        self._optimizer = Optimizer(self._live, settings, scales)
        # Each layer keeps only its last batch's statistics, and `update` averages them. So their memory can follow
        # the schedule inside a CUDA graph, and a bad pass leaves no trace.
        for norm in batch_norms(model).values():
            norm.momentum = 1.0
        self._fixed: dict[str, Tensor] = {}
        if kept and settings.fix_statistics:
            self._fix_statistics(trained_norms(model, kept))
        self._statistics = self._live.statistics.clone()
        self._loss_sums = self.ema_state.new_zeros(3)  # box, class, and the count of steps
        self._skipped_in_a_row = self.ema_state.new_zeros(())
        self._loss_scale = self.ema_state.new_full((), FIRST_LOSS_SCALE)

    def backward(self, sums: Tensor) -> None:
        """Add the gradients of `detection_loss`'s sums. They are not yet divided by the quality."""
        loss = sums[0] * self.settings.box_gain + sums[1]
        (loss * self._loss_scale if self.precision == "fp16" else loss).backward()

    @torch.no_grad()
    def update(self, sums: Tensor, rank_count: int, rates: Tensor) -> None:
        """Use up the gradients. `sums` is the total over all ranks, and `rates` holds the fields of Rates."""
        factor, shrink, ema_weight, batch_norm_momentum = rates.unbind()
        quality = sums[2].clamp(min=1)
        # DDP has averaged the ranks' gradients. This makes them those of one process on the whole batch.
        gradient = self._live.take_gradient().mul_(rank_count / quality)
        if self.precision == "fp16":
            gradient /= self._loss_scale
        applied = self._optimizer.step(gradient, factor, shrink)

        latest = self._live.statistics
        self._statistics.lerp_(torch.where(applied & latest.isfinite(), latest, self._statistics), batch_norm_momentum)
        latest.copy_(self._statistics)
        self.ema_state.lerp_(self._live.state, ema_weight)
        self._loss_sums[:2] += torch.where(applied, sums[:2] / quality, 0)
        self._loss_sums[2] += applied
        self._skipped_in_a_row.add_(1).mul_(~applied)
        if self.precision == "fp16":
            self._loss_scale.mul_(torch.where(applied, 2 ** (1 / 1000), 0.5)).clamp_(2**-10, 2**16)

    def take_mean_losses(self) -> list[float]:
        """The box and class losses since the last call; empty if every step was skipped."""
        *totals, steps = self._loss_sums.tolist()
        self._loss_sums.zero_()
        return [total / steps for total in totals if steps]

    def check_health(self) -> None:
        """Raise if training has broken down. This waits for the device, so it is not called on every step."""
        if self._skipped_in_a_row >= MAX_SKIPPED_STEPS or not self._live.state.isfinite().all():
            fixes = ("Lower lr0" if self.settings.optimizer == "SGD" else "Lower muon_lr and adam_lr") + (
                "" if self.precision == "fp32" else ", or use --precision fp32"
            )
            raise LookonceError(
                f"the loss is no longer finite, so training has stopped. Saved weights are intact. {fixes}."
            )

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
        weights = self.model.state_dict()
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
