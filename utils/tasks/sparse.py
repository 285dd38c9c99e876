"""Most of a batch's label slots are padding, and most of its cells are background."""

import torch
from torch import Tensor


def worth_computing(mask: Tensor) -> Tensor | slice:
    """An index into a flat tensor that covers `mask`. What it takes beyond the mask must still count for nothing.

    A CPU takes only the marked places. Any other device takes all, since finding them would make the host wait, and a
    graph needs fixed shapes.
    """
    return mask.nonzero()[:, 0] if mask.is_cpu and not torch.compiler.is_compiling() else slice(None)
