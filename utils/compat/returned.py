"""What `run()` returns: the dict that --json prints, which can also be used as YOLOv5's results are."""

import dis
import sys
from collections.abc import Iterator, Mapping
from typing import Any


class TrainResult(dict[str, Any]):
    """Its keys and the run's settings are attributes too.

    As in YOLOv5, `.weights` is the setting: the starting weights. The trained ones are `.best`, or `["weights"]`.
    """

    def __init__(self, result: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        super().__init__(result)
        vars(self).update({**result, **settings})
        self.best: str = result["weights"]


class ValResult(dict[str, Any]):
    """`results, maps, times = val.run(...)` and `val.run(...)[0]` give YOLOv5's three items."""

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        import numpy as np

        results = (*(self[name] for name in ("precision", "recall", "map50", "map50_95")), 0.0, 0.0, 0.0)
        scores = (each["map50_95"] for each in self["classes"].values())
        maps = np.array([self["map50_95"] if each is None else each for each in scores])
        return (results, maps, tuple(self["speed"].values()))[key]

    def __iter__(self) -> Iterator[Any]:
        # A loop must still get the keys, and only the caller's instruction tells a loop from an unpacking.
        caller = sys._getframe(1)
        unpacks = dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith("UNPACK_")
        return map(self.__missing__, range(3)) if unpacks else super().__iter__()
