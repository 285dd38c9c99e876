"""Most of a batch's label slots are padding, and most of its cells are background."""

import torch
from torch import Tensor


def worth_computing(mask: Tensor) -> Tensor | slice:
    """An index into a flat tensor that covers `mask`. The caller must give no weight to places outside the mask.

    A CPU takes only the marked places. Any other device takes all, since finding them would make the host wait, and a
    graph needs fixed shapes.
    """
    if mask.is_cpu and not torch.compiler.is_compiling():
        return mask.nonzero()[:, 0]
    return slice(None)
