"""cuDNN's two process-wide switches, each set only for as long as our own work needs it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

MOST_TUNED_SHAPES = 8

_lock = threading.Lock()
# The switches as each thread in `true_fp32` found them. Only the first entry, which is undone last, can have TF32 on.
_found: list[list[tuple[object, str, object]]] = []


class Autotuner:
    """Lets cuDNN try all of its kernels on a few batch shapes. That takes seconds for each, so only steps do it."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._shapes: set[torch.Size] = set()

    @contextmanager
    def for_step(self, shape: torch.Size, recurs: bool) -> Iterator[None]:
        """`recurs` says whether the run will go on using this shape, so that tuning it pays."""
        if self._enabled and recurs and len(self._shapes) < MOST_TUNED_SHAPES:
            self._shapes.add(shape)
        previous = torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = shape in self._shapes
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = previous


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """By default cuDNN rounds an fp32 convolution's inputs to 10 bits (TF32). Inside this, fp32 is fp32.

    Several threads may be inside at once. The last to leave restores the caller's choice.
    """
    if device.type != "cuda":
        yield
        return
    with _lock:
        switches = _tf32_switches()
        _found.append([(owner, name, getattr(owner, name)) for owner, name, _ in switches])
        for switch in switches:
            setattr(*switch)
    try:
        yield
    finally:
        with _lock:
            for switch in _found.pop():
                setattr(*switch)


def _tf32_switches() -> list[tuple[object, str, object]]:
    """Each one's owner, name and value for off. Reading the first raises unless all agree (pytorch#179445)."""
    cudnn: Any = torch.backends.cudnn
    switches: list[tuple[object, str, object]] = []
    with suppress(RuntimeError):  # the caller's own choices disagree, so this one could not be put back
        _ = cudnn.allow_tf32
        switches.append((cudnn, "allow_tf32", False))
    if hasattr(cudnn, "conv"):  # from torch 2.9
        switches += [(cudnn.conv, "fp32_precision", "ieee"), (cudnn.rnn, "fp32_precision", "ieee")]
    return switches
