"""Prepare a frozen encoder for 8 bits, after SmoothQuant (arXiv 2211.10438).

A few channels of its tokens are far larger than the rest, and would take the whole 8-bit range. They are scaled down
in the layer norm that gives them, and up in the linear layer that takes them. In floats, that changes nothing.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from models.encoder import FrozenEncoder
from utils.core.images import Pixels
from utils.inference.backends.exported import network_floats

MEASURED_IMAGES = 4  # the same channels stand out in every image


@torch.no_grad()
def even_out_channels(encoder: FrozenEncoder, batches: Sequence[Pixels]) -> None:
    pairs = encoder.norms_before_linears()
    peaks: dict[nn.Module, Tensor] = {}  # for each norm, the largest magnitude of each of its output's channels

    def note(norm: nn.Module, _inputs: object, tokens: Tensor) -> None:
        peaks[norm] = tokens.abs().amax((0, 1)).clamp(min=peaks.get(norm, torch.zeros(())))

    with ExitStack() as hooks:
        for norm, _ in pairs:
            hooks.enter_context(norm.register_forward_hook(note))
        for batch in batches[:MEASURED_IMAGES]:
            encoder(torch.from_numpy(network_floats(batch)))
    for norm, linear in pairs:
        scales = (peaks[norm] / linear.weight.abs().amax(0).clamp(min=1e-8)).sqrt().clamp(min=1e-4)  # (width,)
        norm.weight.div_(scales)
        norm.bias.div_(scales)
        linear.weight.mul_(scales)
