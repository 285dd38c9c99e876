"""cuDNN's two process-wide switches, each set only for as long as our own work needs it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

MOST_TUNED_SHAPES = 8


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


class _WithoutTf32:
    """By default cuDNN rounds an fp32 convolution's inputs to 10 bits (TF32). Inside this, fp32 is fp32.

    Several threads may be inside at once. The last to leave restores the caller's choice.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._previous: object = None
        cudnn: Any = torch.backends.cudnn
        if hasattr(cudnn, "conv"):  # from torch 2.9
            self._owner, self._switch, self._off = cudnn.conv, "fp32_precision", "ieee"
        else:
            self._owner, self._switch, self._off = cudnn, "allow_tf32", False  # type: ignore[assignment]

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._previous = getattr(self._owner, self._switch)
                setattr(self._owner, self._switch, self._off)
            self._users += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                setattr(self._owner, self._switch, self._previous)


_WITHOUT_TF32 = _WithoutTf32()


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    with _WITHOUT_TF32:
        yield
