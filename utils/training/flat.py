"""Many tensors as views of one buffer, so that an update is a few large operations, not hundreds of small ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor  # filters are channels-last


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([_in_memory_order(tensor.detach()).reshape(-1) for tensor in tensors])


def share_buffer(tensors: Sequence[Tensor]) -> Tensor:
    """Move the tensors into one flat buffer, and return it. Writing to it then changes them."""
    flat = concatenate(tensors)
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        view = part.view(_in_memory_order(tensor).shape)
        tensor.data = view.permute(0, 3, 1, 2) if tensor.ndim == 4 else view
    return flat


class FlatModel:
    """A model's unfrozen state in one buffer: hidden filters, then other parameters, then batch-norm statistics."""

    def __init__(self, model: nn.Module) -> None:
        convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
        # The stem sees three channels and output layers have a bias: neither is a hidden layer.
        self.filters = [each.weight for each in convolutions[1:] if each.bias is None and each.weight.requires_grad]
        hidden = {id(weight) for weight in self.filters}
        self.others = [each for each in model.parameters() if each.requires_grad and id(each) not in hidden]
        norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d) and module.training]
        statistics = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]
        parts: list[Sequence[Tensor]] = [self.filters, self.others, statistics]
        self.state = share_buffer([tensor for part in parts for tensor in part])
        sizes = [sum(tensor.numel() for tensor in part) for part in parts]
        self.filter_values, self.other_values, self.statistics = self.state.split(sizes)

    def take_gradient(self) -> Tensor:
        """The gradients of the filters and then of the other parameters, flat. The parameters' own are cleared."""
        parameters = [*self.filters, *self.others]
        gradient = concatenate([torch.zeros_like(each) if each.grad is None else each.grad for each in parameters])
        for parameter in parameters:
            parameter.grad = None
        return gradient
