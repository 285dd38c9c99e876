"""Batch norm over the images of all ranks."""

import torch
from torch import Tensor, distributed, nn

from models.blocks import Conv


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
