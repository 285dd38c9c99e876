"""The model as a training step calls it: alone, inside DDP, or as DataParallel's replicas."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from models.blocks import Conv
from models.detector import DetectionModel
from utils.devices.precision import autocast
from utils.torch_utils import network_input

CUDNN_ALIGNMENT = 16  # bytes


class MixedPrecision(nn.Module):
    """Autocast starts in here, because DataParallel's threads do not inherit its type: theirs would be fp16."""

    def __init__(self, model: DetectionModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, precision: str, features: Tensor | None = None) -> dict[str, Tensor]:
        """(B, H, W, 3) uint8 -> the model's named outputs, in fp32. `features` is as in `DetectionModel.cells`."""
        with autocast(images.device, precision):
            return self.model(network_input(images), features)


class AlignedDataParallel(nn.DataParallel):
    """torch sends a replica's tensors end to end in one buffer, where cuDNN's batch norm may find them misaligned."""

    def replicate(self, module: Any, device_ids: Sequence[Any]) -> list[Any]:
        replicas = super().replicate(module, device_ids)
        norms = [layer for replica in replicas for layer in replica.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            for name in ("weight", "bias", "running_mean", "running_var"):
                tensor = getattr(norm, name)
                if tensor is not None and tensor.storage_offset() * tensor.element_size() % CUDNN_ALIGNMENT:
                    setattr(norm, name, tensor.clone())
        return replicas


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: object, values: Tensor) -> Tensor:
        total = values.clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient)


class PlainSyncBatchNorm(nn.Module):
    """For CPU ranks, which torch's own SyncBatchNorm refuses. It shares the tensors of the layer that it replaces."""

    def __init__(self, layer: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = layer.weight, layer.bias, layer.eps
        self.running_mean: Tensor
        self.running_var: Tensor
        for name, buffer in layer.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        count = x[:, 0].numel() * distributed.get_world_size()
        mean = _SumOverRanks.apply(wide.sum((0, 2, 3))) / count
        centered = wide - mean[:, None, None]
        variance = _SumOverRanks.apply(centered.square().sum((0, 2, 3))) / count
        # With a momentum of 1, as WeightUpdater sets on every layer.
        self.running_mean.copy_(mean.detach())
        self.running_var.copy_(variance.detach() * count / (count - 1))
        scale = self.weight * (variance + self.eps).rsqrt()
        return (centered * scale[:, None, None] + self.bias[:, None, None]).to(x.dtype)


def synchronize_batch_norm(model: nn.Module, device: torch.device) -> None:
    for block in list(model.modules()):
        if isinstance(block, Conv) and isinstance(block.bn, nn.BatchNorm2d) and block.bn.training:
            if device.type == "cuda":
                block.bn = nn.SyncBatchNorm.convert_sync_batchnorm(block.bn)
            else:
                block.bn = PlainSyncBatchNorm(block.bn)
