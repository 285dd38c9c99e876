"""The second look's loss, and its training step."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.detector import DetectionModel
from models.second_look import Look, SecondLookNetwork
from utils.core.crops import GRID_SIDE
from utils.devices.precision import autocast
from utils.settings.training import Plan
from utils.tasks.box_assignment import overlaps
from utils.tasks.looks import ACROSS
from utils.torch_utils import memory_format, network_input
from utils.training.optimization.fine_tuning import fine_tuning_factors
from utils.training.optimization.flat import FlatModel
from utils.training.optimization.optimizer import Optimizer
from utils.training.second_look.crops import CropBatch

# The run's own settings are for its detector. In 400 steps on photos, Muon gains a half more than AdamW does.
RATES = {"optimizer": "Muon", "muon_lr": 0.014, "adam_lr": 0.01}
PRETRAINED_RATE, WEIGHT_DECAY, WARMUP, COOLDOWN = 0.3, 0.001, 0.05, 0.7
FROZEN_STRIDE = 4
DISTANCE_GAIN, MASK_GAIN = 10, 4


class Learner:
    """It starts from the detector's first layers, or goes on from the second look that the detector has."""

    def __init__(self, detector: DetectionModel, plan: Plan, device: torch.device, precision: str) -> None:
        with torch.random.fork_rng([]):
            torch.manual_seed(plan.seed)
            self.network = network = SecondLookNetwork(detector)
        first_layers = detector.model[: len(network.model)].state_dict(prefix="model.")
        pretrained = detector.look_weights or first_layers
        network.load_state_dict(pretrained, strict=False)
        network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        for name, module in network.named_modules():
            if isinstance(module, nn.BatchNorm2d) and f"{name}.weight" in pretrained:
                module.eval()
        network.freeze(FROZEN_STRIDE)

        self._flat = FlatModel(network, memory_format(device))
        factors = fine_tuning_factors(network, self._flat, pretrained, PRETRAINED_RATE)
        self._optimizer = Optimizer(self._flat, replace(plan, **RATES), factors)  # type: ignore[arg-type]
        self._norms = [norm for norm in network.modules() if isinstance(norm, nn.BatchNorm2d) and norm.training]
        self._device = device
        self._precision = "fp32" if precision == "fp16" else precision  # fp16 would need its loss scaled

    def step(self, batch: CropBatch, step: int, progress: float) -> None:
        def on_device(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32).to(self._device)

        crops = network_input(torch.from_numpy(batch.crops).to(self._device))
        crops = crops.mul_(on_device(batch.brightness).view(-1, 1, 1, 1)).clamp_(max=1)
        for norm in self._norms:  # at first a plain mean, so that the made-up starting statistics leave no trace
            norm.momentum = max(1 / (step + 1), 0.1)
        with autocast(self._device, self._precision):
            look = self.network.look(crops)
        look_loss(look, {name: on_device(values) for name, values in batch.targets.items()}).backward()
        lr_multiplier = on_device(max(min(progress / WARMUP + 0.01, (1 - progress) / COOLDOWN, 1), 0))
        with torch.no_grad():
            self._optimizer.step(self._flat.take_gradient(), lr_multiplier, lr_multiplier * WEIGHT_DECAY)


def look_loss(look: Look, targets: Mapping[str, Tensor]) -> Tensor:
    classes = targets["classes"].long()
    has_object = (classes >= 0).float()
    known = targets["known"] * has_object[:, None, None]  # (B, points, 2)

    # Each coordinate is a distribution over the grid's columns or rows. Its target is the two cells around it.
    heat = look.heat.softmax(2).unflatten(2, (GRID_SIDE, GRID_SIDE))
    shares = torch.stack([heat.sum(2), heat.sum(3)], 2)  # (B, points, 2, cells)
    centers = (torch.arange(GRID_SIDE, device=shares.device) + 0.5) / GRID_SIDE
    truth = targets["points"].clamp(centers[0], centers[-1])
    true_shares = (1 - (truth[..., None] - centers).abs() * GRID_SIDE).clamp(min=0)
    points = shares @ centers
    misplaced = -(true_shares * (shares + 1e-9).log()).sum(3) + DISTANCE_GAIN * (points - truth).abs()
    loss = (misplaced * known).sum() / known.sum().clamp(min=1)

    # A class's score is how well the box now fits its object.
    quality = overlaps(points.detach()[ACROSS].T, targets["points"][ACROSS].T)[0] * has_object
    soft_labels = torch.zeros_like(look.class_logits).scatter_(1, classes.clamp(min=0)[:, None], quality[:, None])
    entropy = functional.binary_cross_entropy_with_logits(look.class_logits, soft_labels, reduction="none")
    loss = loss + (entropy * targets["labelled"]).sum(1).mean()

    if "mask" in targets:
        entropy = functional.binary_cross_entropy_with_logits(look.mask_logits, targets["mask"], reduction="none")
        loss = loss + MASK_GAIN * (entropy.mean(1) * has_object).sum() / has_object.sum().clamp(min=1)
    return loss
