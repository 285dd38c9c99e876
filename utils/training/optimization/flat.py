"""Many tensors as views of one buffer, so that an update is a few large operations, not hundreds of small ones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Each tensor starts at a multiple of this many floats: 64 bytes. cuDNN's batch norm reads 16 bytes at a time, and
# stops with "misaligned address" on a tensor that starts anywhere else.
ALIGNMENT = 16


class Layout:
    """Where each of some tensors lies in a flat buffer. The gaps between them hold zeros."""

    def __init__(self, tensors: Sequence[Tensor], memory_format: torch.memory_format) -> None:
        self._shapes = [tensor.shape for tensor in tensors]
        self._lengths = [math.ceil(tensor.numel() / ALIGNMENT) * ALIGNMENT for tensor in tensors]
        self._channels_last = memory_format == torch.channels_last
        self.length = sum(self._lengths)

    def flatten(self, tensors: Sequence[Tensor], device: torch.device) -> Tensor:
        zeros = torch.zeros(ALIGNMENT, device=device)
        parts = [zeros[:0]]  # so that there may be no tensors
        for tensor, length in zip(tensors, self._lengths, strict=True):
            parts.append(_in_memory_order(tensor.detach(), self._channels_last).reshape(-1))
            if length > tensor.numel():
                parts.append(zeros[: length - tensor.numel()])
        return torch.cat(parts)

    def rows(self, flat: Tensor) -> list[Tensor]:
        """Each tensor as a view of `flat`, in two dimensions: its first, and all the others."""
        parts = flat.split(self._lengths) if self._lengths else ()
        return [part[: shape.numel()].view(*shape[:1], -1) for part, shape in zip(parts, self._shapes, strict=True)]

    def views(self, flat: Tensor) -> list[Tensor]:
        """Each tensor as a view of `flat`, in its own shape."""
        pairs = zip(self.rows(flat), self._shapes, strict=True)
        return [_from_memory_order(values, shape, self._channels_last) for values, shape in pairs]

    def to_stored(self, flat: Tensor) -> Tensor:
        """As a checkpoint holds it, whatever the device: with no gaps, and convolution weights channels-last."""
        parts = [_in_memory_order(view, channels_last=True).reshape(-1) for view in self.views(flat)]
        return torch.cat([flat[:0], *parts])

    def from_stored(self, stored: Tensor) -> Tensor:
        parts = stored.split([shape.numel() for shape in self._shapes]) if self._shapes else ()
        pairs = zip(parts, self._shapes, strict=True)
        tensors = [_from_memory_order(part, shape, channels_last=True) for part, shape in pairs]
        return self.flatten(tensors, stored.device)


def _in_memory_order(tensor: Tensor, channels_last: bool) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if channels_last and tensor.ndim == 4 else tensor


def _from_memory_order(values: Tensor, shape: torch.Size, channels_last: bool) -> Tensor:
    if channels_last and len(shape) == 4:
        outputs, inputs, height, width = shape
        return values.view(outputs, height, width, inputs).permute(0, 3, 1, 2)
    return values.view(shape)


class FlatModel:
    """A model's unfrozen state in one buffer: hidden convolution weights, other parameters, batch-norm statistics."""

    def __init__(self, model: nn.Module, memory_format: torch.memory_format) -> None:
        convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
        self.device = convolutions[0].weight.device
        # The stem sees three channels and output layers have a bias: neither is a hidden layer.
        hidden_weights = [conv.weight for conv in convolutions[1:] if conv.bias is None]
        self.conv_weights = [weight for weight in hidden_weights if weight.requires_grad]
        hidden = {id(weight) for weight in self.conv_weights}
        self.others = [tensor for tensor in model.parameters() if tensor.requires_grad and id(tensor) not in hidden]
        self.parameters = [*self.conv_weights, *self.others]
        norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d) and module.training]
        statistics = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]

        self.conv_layout = Layout(self.conv_weights, memory_format)
        self.other_layout = Layout(self.others, memory_format)
        self.parameter_layout = Layout(self.parameters, memory_format)

        tensors = [*self.parameters, *statistics]
        layout = Layout(tensors, memory_format)
        self.state = layout.flatten(tensors, self.device)
        for tensor, view in zip(tensors, layout.views(self.state), strict=True):
            tensor.data = view  # writing to the buffer now changes the tensor
        ends = [self.conv_layout.length, self.parameter_layout.length]
        self.conv_values, self.other_values, self.statistics = self.state.tensor_split(ends)

    def take_gradient(self) -> Tensor:
        """The parameters' gradients, laid out as the parameters are. The parameters' own are cleared."""
        gradients = []
        for parameter in self.parameters:
            gradients.append(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)
            parameter.grad = None
        return self.parameter_layout.flatten(gradients, self.device)
