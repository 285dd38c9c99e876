"""How the ranks of a detect run under a launcher agree on a folder and add up their results."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from utils.devices.description import launcher_rank


@contextmanager
def gathering() -> Iterator[Callable[[Any], list[Any]]]:
    """A function that gives every rank's value. Only torchrun's ranks can reach each other; others each work alone."""
    if launcher_rank()[1] == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield lambda value: [value]
        return
    import torch

    from utils.training.distributed import Ranks

    ranks = Ranks.from_environment()
    with ranks.connected([torch.device("cpu")]):
        yield ranks.gather
