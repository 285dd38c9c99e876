"""Faster inference in torch on a CPU: oneDNN runs each convolution and its activation as one operator."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from models.blocks import Conv

Module = TypeVar("Module", bound=nn.Module)

ACTIVATIONS = {nn.SiLU: "swish", nn.ReLU: "relu", nn.Hardswish: "hardswish", nn.Identity: "none"}  # oneDNN's names
FEWEST_VALUES = 2**17  # of an input. oneDNN takes some 40 microseconds to start, which a smaller one does not repay.


class FusedConv(nn.Module):
    """A folded Conv. It runs as plain operators wherever oneDNN's does not serve, such as on a GPU or in an export."""

    def __init__(self, block: Conv) -> None:
        super().__init__()
        self.conv, self.act = block.conv, block.act

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        is_recorded = x.requires_grad or torch.jit.is_tracing() or torch.compiler.is_compiling()
        is_cpu_fp32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if is_recorded or not is_cpu_fp32 or x.numel() < FEWEST_VALUES:
            return self.act(conv(x))
        # The weights are not packed ahead: their best order depends on the input's size, and a wrong one is slow.
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        fused = torch.ops.mkldnn._convolution_pointwise.default
        return fused(x, conv.weight, conv.bias, *geometry, ACTIVATIONS[type(self.act)], [], "")


def fuse_for_cpu(folded: Module) -> Module:
    """Replace the folded Convs inside this module, and return it."""
    # The operator is private to torch, so it may go. On ARM it takes other kernels, which have not been measured.
    has_operator = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_convolution_pointwise")
    if not has_operator or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return folded
    for parent in list(folded.modules()):
        for name, block in parent.named_children():
            if type(block) is Conv and isinstance(block.bn, nn.Identity) and type(block.act) in ACTIVATIONS:
                setattr(parent, name, FusedConv(block))
    return folded
