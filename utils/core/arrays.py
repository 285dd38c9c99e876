"""A network's outputs are NumPy arrays on the host, or torch tensors on a GPU. The same code takes both."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = Any  # NumPy's or torch's: this module must load without torch


def on_host(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def beside(array: Array, values: ArrayLike) -> Array:
    """`values` as an array that lies where `array` does."""
    if isinstance(array, np.ndarray):
        return np.asarray(values)
    return sys.modules["torch"].tensor(np.asarray(values)).to(array.device)


def concatenated(arrays: Sequence[Array], axis: int = 0) -> Array:
    """On the host, unless all are on the GPU."""
    if any(isinstance(array, np.ndarray) for array in arrays):
        return np.concatenate([on_host(array) for array in arrays], axis)
    return sys.modules["torch"].cat(list(arrays), axis)


def wait_for(array: Array) -> None:
    """Until a GPU has computed it. For timing: its work would else be counted for whatever next needs it."""
    if not isinstance(array, np.ndarray):
        array.flatten()[:1].cpu()
