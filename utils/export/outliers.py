"""Prepare a frozen encoder for 8 bits, after SmoothQuant (arXiv 2211.10438).

A few channels of its tokens are far larger than the rest, and would take the whole 8-bit range. They are scaled down
in the layer norm that gives them, and up in the linear layer that takes them. In floats, that changes nothing.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.encoder import FrozenEncoder
from utils.core.images import Pixels
from utils.inference.backends.exported import network_floats

MEASURED_IMAGES = 4  # the same channels stand out in every image


@torch.no_grad()
def even_out_channels(encoder: FrozenEncoder, batches: Sequence[Pixels]) -> None:
    pairs = encoder.norms_before_linears()
    peaks = _channel_peaks(encoder, [norm for norm, _ in pairs], batches[:MEASURED_IMAGES])
    for norm, linear in pairs:
        scales = (peaks[norm] / linear.weight.abs().amax(0).clamp(min=1e-8)).sqrt().clamp(min=1e-4)  # (width,)
        norm.weight.div_(scales)
        norm.bias.div_(scales)
        linear.weight.mul_(scales)


def _channel_peaks(
    encoder: FrozenEncoder, norms: Sequence[nn.Module], batches: Sequence[Pixels]
) -> dict[nn.Module, Tensor]:
    """For each norm, the largest magnitude of each of its output's channels."""
    peaks = {norm: torch.zeros(()) for norm in norms}

    def note(norm: nn.Module, _inputs: object, tokens: Tensor) -> None:
        peaks[norm] = torch.maximum(peaks[norm], tokens.abs().amax((0, 1)))

    hooks = [norm.register_forward_hook(note) for norm in norms]
    for batch in batches:
        encoder(torch.from_numpy(network_floats(batch)))
    for hook in hooks:
        hook.remove()
    return peaks
