"""The model as a training step calls it: alone, inside DDP, or as DataParallel's replicas."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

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
