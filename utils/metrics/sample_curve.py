"""The accuracy curve of a run that has no time for several validations: a few val images, scored now and then."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from utils.metrics.average_precision import summarize
from utils.metrics.matching import Matches

POINTS = 6  # the last is the final validation's
MOST_IMAGES = 200


@dataclass
class SampleCurve:
    names: Sequence[str]
    order: Sequence[int]  # of the val images; the sample is the first of these
    image_count: int = MOST_IMAGES  # the first point that is scored for it decides how many there is time for
    seconds: float = 0.0  # spent on it
    _progress: float = 0.0  # of the last point
    _points: list[tuple[float, list[Matches]]] = field(default_factory=list)

    def is_due(self, progress: float) -> bool:
        return self._progress + 1 / POINTS <= progress < 1 - 0.5 / POINTS

    def add(self, progress: float, epochs_done: float, matches: Sequence[Matches]) -> None:
        """`matches` are in `order`."""
        self.image_count = min(self.image_count, len(matches))
        self._progress = progress
        self._points = [*self._points[-2 * POINTS :], (epochs_done, list(matches[: self.image_count]))]

    def points(self) -> list[dict[str, float]]:
        """Each has `epochs`, `map50` and `map50_95`, all of the same images. If those have no label, there are none."""
        points = []
        for epochs, matches in self._points:
            metrics = summarize(matches[: self.image_count], self.names)
            if metrics["boxes"]:
                points.append({"epochs": epochs, "map50": metrics["map50"], "map50_95": metrics["map50_95"]})
        return points
