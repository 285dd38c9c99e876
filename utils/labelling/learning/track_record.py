"""Which source's boxes, above which confidence, would have taken the fewest edits in the pictures just finished."""

from collections.abc import Collection, Mapping

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.labelling.learning.candidates import Source
from utils.labelling.learning.edits import count_edits

THRESHOLDS = np.linspace(0.15, 0.85, 15)
USUAL_THRESHOLD, PULL = 0.5, 40  # a threshold 0.2 from the usual one has to save 1.6 edits
KEPT_WEIGHT = 0.994  # of the earlier pictures, with each new object
MOST_LOOSE = 0.25  # of a source's boxes, for it to be trusted over a drawn one


class TrackRecord:
    """Only pictures that no source has learnt yet may be added."""

    def __init__(self, has_head_start: bool) -> None:
        """With a head start, the detector leads until it does worse: it is the user's, or from an earlier sitting."""
        self._has_head_start = has_head_start
        self._edits: dict[Source, Floats] = {}  # at each threshold
        # Boxes that had to be moved, and all that met an object. Examples have yet to earn trust.
        self._looseness: dict[Source, Floats] = {source: np.array([0.0, 4]) for source in ("detector", "both")}
        self._looseness["examples"] = np.array([2.0, 4])

    def add(self, found: Mapping[Source, Instances], true: Instances) -> None:
        if not found.keys() >= self._edits.keys():  # sources compare only on the same pictures
            return
        # A new source starts level with the best one.
        level = min(self._edits.values(), key=np.min, default=np.zeros(len(THRESHOLDS)))
        start = np.full(len(THRESHOLDS), level.min())
        earlier = {source: self._edits.get(source, start) for source in found}
        kept = KEPT_WEIGHT ** max(len(true), 1)
        self._edits = {source: kept * earlier[source] + _edits_at(found[source], true) for source in found}
        for source, ranked in found.items():
            edits = count_edits(ranked[ranked.confidence > self.threshold(source) / 2], true)
            self._looseness[source] = kept * self._looseness[source] + (edits.moved, edits.objects - edits.added)

    def fits_tightly(self, source: Source) -> bool:
        """Weak boxes count too, as the user draws where the offer had none."""
        loose, count = self._looseness[source]
        return bool(loose < MOST_LOOSE * count)

    def leader(self, available: Collection[Source]) -> Source:
        edits = self._edits
        by_default: list[Source] = ["examples", "both", "detector"]
        in_order = [one for one in (by_default[::-1] if self._has_head_start else by_default) if one in available]
        if self._has_head_start and in_order[0] not in edits:
            return in_order[0]
        return min(in_order, key=lambda source: _costs(edits[source]).min() if source in edits else np.inf)

    def threshold(self, source: Source) -> float:
        return float(THRESHOLDS[_costs(self._edits.get(source, np.zeros(len(THRESHOLDS)))).argmin()])


def _costs(edits: Floats) -> Floats:
    smoothed = np.convolve(np.pad(edits, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return np.asarray(smoothed + PULL * (THRESHOLDS - USUAL_THRESHOLD) ** 2)


def _edits_at(ranked: Instances, true: Instances) -> Floats:
    counts = (ranked.confidence > THRESHOLDS[:, None]).sum(axis=1).tolist()
    by_count = {count: count_edits(ranked[:count], true).total for count in set(counts)}
    return np.array([by_count[count] for count in counts], np.float64)
