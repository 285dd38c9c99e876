"""The one place that reads this process's rank from the environment, where torchrun or our own launcher put it."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class ProcessRank:
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # among the ranks on this machine
    local_count: int = 1
    is_in_group: bool = False  # whether there are other ranks, and it can reach them
    under_torchrun: bool = False


def process_rank() -> ProcessRank:
    """A process that no launcher has started is rank 0 of 1."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return ProcessRank()
    count = int(os.environ["WORLD_SIZE"])
    if "LOCAL_RANK" not in os.environ:  # a scheduler has only numbered its jobs, each of which has its own devices
        return ProcessRank(int(os.environ["RANK"]), count)
    return ProcessRank(
        rank=int(os.environ["RANK"]),
        count=count,
        local_rank=int(os.environ["LOCAL_RANK"]),
        local_count=int(os.environ.get("LOCAL_WORLD_SIZE", count)),
        is_in_group=count > 1,
        under_torchrun="TORCHELASTIC_RUN_ID" in os.environ,
    )
