"""What `run()` returns: the dict that --json prints, with what YOLOv5's users look for on it."""

from collections.abc import Mapping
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
