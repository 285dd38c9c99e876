"""How the ranks of a detect run under a launcher agree on a folder and add up their results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from utils.core.rank import process_rank


@contextmanager
def gathering() -> Iterator[Callable[[Any], list[Any]]]:
    """A function that gives every rank's value. Only torchrun's ranks can reach each other; others each work alone."""
    if not (process_rank().is_in_group and process_rank().under_torchrun):
        yield lambda value: [value]
        return
    import torch

    from utils.devices.ranks import Ranks

    ranks = Ranks.from_environment()
    with ranks.connected([torch.device("cpu")]):
        yield ranks.gather
