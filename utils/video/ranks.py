"""How the ranks of a detect run under a launcher share a folder and add up their results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from utils.core.rank import process_rank
from utils.video.sources import Source

Gather = Callable[[Any], list[Any]]  # takes this rank's value, and gives every rank's


@contextmanager
def gathering() -> Iterator[Gather]:
    """Only torchrun's ranks can reach each other. Any other process gathers just its own value."""
    process = process_rank()
    if not (process.is_in_group and process.under_torchrun):
        yield lambda value: [value]
        return
    import torch

    from utils.devices.ranks import Ranks

    ranks = Ranks.from_environment()
    with ranks.connected([torch.device("cpu")]):
        yield ranks.gather


def own_share(sources: Sequence[Source]) -> Sequence[Source]:
    process = process_rank()
    return sources[process.rank :: process.count]


def with_rank_number(path: Path) -> Path:
    """Ranks cannot share a file, so all but rank 0 add their number to its name."""
    rank = process_rank().rank
    return path.with_stem(f"{path.stem}_rank{rank}") if rank else path
