"""Where the time of inference goes."""

import sys
import time
from collections.abc import Callable
from typing import Any


class Timed:
    """Stands in for a back end or an Nms, and adds up the seconds of its calls."""

    def __init__(self, inner: Callable[..., Any]) -> None:
        self._inner = inner
        self.seconds = 0.0

    def __call__(self, *arguments: Any) -> Any:
        began = time.perf_counter()
        result = self._inner(*arguments)
        if "torch" in sys.modules:  # a GPU's work would else be counted for whatever next waits for it
            from utils.torch_utils import time_sync

            time_sync()
        self.seconds += time.perf_counter() - began
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
