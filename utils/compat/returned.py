"""What `run()` returns: the dict that --json prints, which can also be used as YOLOv5's results are."""

import dis
import sys
from collections.abc import Iterator, Mapping
from typing import Any


class TrainResult(dict[str, Any]):
    """Its keys are attributes too, and so are the run's other settings, as in YOLOv5."""

    def __init__(self, result: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        super().__init__(result)
        vars(self).update({**settings, **result})
        self.best: str = result["weights"]


class ValResult(dict[str, Any]):
    def as_yolov5(self) -> tuple[tuple[float, ...], Any, tuple[float, ...]]:
        """The three items that YOLOv5's `val.run` returns.

        results: precision, recall, mAP50, mAP50-95, and three losses, which are 0 here.
        maps: an array with each class's mAP50-95. A class with no labels gets the mean.
        times: the milliseconds per image of each stage.
        """
        import numpy as np

        results = self["precision"], self["recall"], self["map50"], self["map50_95"], 0.0, 0.0, 0.0
        class_maps = [metrics["map50_95"] for metrics in self["classes"].values()]
        maps = np.array([self["map50_95"] if class_map is None else class_map for class_map in class_maps])
        return results, maps, tuple(self["speed"].values())

    # ---- Released behaviour, kept for scripts that rely on it. Do not copy this, or build on it. ----
    # `val.run(...)[0]` and `results, maps, times = val.run(...)` give the items of as_yolov5(), while a loop still gets
    # the dict's keys. Python calls __iter__ for both a loop and an unpacking, so only the caller's bytecode tells them
    # apart.

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return self.as_yolov5()[key]

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        instruction = dis.opname[caller.f_code.co_code[caller.f_lasti]]
        if instruction.startswith("UNPACK_"):
            return iter(self.as_yolov5())
        return super().__iter__()

    # ---- End of the released behaviour. ----
