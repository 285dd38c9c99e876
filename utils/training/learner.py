"""The tensors that training changes: the weights, their average, the optimizer's state and the epoch's losses."""

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from models.detector import Detector
from utils.errors import LookonceError
from utils.settings import TrainSettings
from utils.training.flat import FlatModel
from utils.training.optimizer import Optimizer
from utils.training.schedule import Rates

MAX_SKIPPED_STEPS = 30


class Learner:
    def __init__(self, model: Detector, settings: TrainSettings, precision: str) -> None:
        """`model` must be on its device already."""
        self.model = model.train()
        self.settings = settings
        self.precision = precision
        # The exponential moving average (EMA) of the weights is what is validated, and what val and detect load.
        self.ema = deepcopy(model).eval().requires_grad_(False)
        self.ema_state = FlatModel(self.ema).state
        self._live = FlatModel(model)
        self.optimizer = Optimizer(self._live, scale_loss=precision == "fp16")
        self._loss_sums = self.ema_state.new_zeros(3)  # box, class, and the count of steps
        self._batch_norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]

    def update(self, losses: Tensor, rates: Rates) -> None:
        """Learn from the (2,) box and class losses of one batch."""
        self.optimizer.backward(losses[0] * self.settings.box_gain + losses[1])
        applied = self.optimizer.step(
            self.settings.muon_lr * rates.factor, self.settings.adam_lr * rates.factor, rates.shrink
        )
        self.ema_state.lerp_(self._live.state, rates.ema_weight)
        self._loss_sums[:2] += torch.where(applied, losses.detach(), 0)
        self._loss_sums[2] += applied

    def set_batch_norm_momentum(self, momentum: float) -> None:
        for module in self._batch_norms:
            vars(module)["momentum"] = momentum  # past Module.__setattr__, which is slow

    def take_loss_sums(self) -> Tensor:
        sums = self._loss_sums.clone()
        self._loss_sums.zero_()
        return sums

    def check_health(self) -> None:
        """Raise if training has broken down. This waits for the device, so it is not called on every step."""
        if self.optimizer.state["skipped_in_a_row"] >= MAX_SKIPPED_STEPS or not self._live.state.isfinite().all():
            fixes = "Lower muon_lr and adam_lr" + ("" if self.precision == "fp32" else ", or use --precision fp32")
            raise LookonceError(
                f"the loss is no longer finite, so training has stopped. The saved weights are intact. {fixes}."
            )

    def state_tensors(self) -> dict[str, Tensor]:
        live = {f"live.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return {**live, **self.optimizer.state, "loss_sums": self._loss_sums}

    def load(self, ema_weights: Mapping[str, Tensor], state_tensors: Mapping[str, Tensor]) -> None:
        self.ema.load_state_dict(ema_weights)
        for name, tensor in self.state_tensors().items():
            tensor.copy_(state_tensors[name])
        self.optimizer.accept_statistics()
