"""What the CPU offers, and setting the process up to use all of it."""

import ctypes
import gc
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_limit("cpu.max")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def total_memory() -> int:
    """Bytes of RAM, within the container's limit. Where the system does not say, a small laptop's."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30
    return min([installed, *_cgroup_limit("memory.max")])


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. By default it unmaps each activation, and the next step faults it back in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**30)


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed, such as the copies that loading a model makes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading labels makes millions of lasting objects, which each collection would walk again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _cgroup_limit(name: str) -> list[int]:
    path = CGROUP / name
    words = path.read_text().split() if path.exists() else []
    return [] if "max" in words else [int(word) for word in words]
