"""Count the objects that enter a polygon, and their time inside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from utils.settings.regions import Point
from utils.video.counting.counters import MARGIN, Event, Moment, Seen

LEAVING_SECONDS = 2.0  # an object that stays just outside for so long has left


@dataclass
class Visit:
    entry: Seen  # it leaves with this id and class, so that each entry has its leaving
    until: Moment  # its first frame outside, or else its latest
    is_inside: bool = True


class ZoneCounter:
    """An object enters at once. It leaves only when it is clear of the zone, so one that jitters enters once."""

    def __init__(self, name: str, points: Sequence[Point]) -> None:
        self.name = name
        self._polygon = np.array(points, np.float32)
        self._visits: dict[int, Visit] = {}  # by the object's key

    def count_inside(self, objects: Sequence[Seen]) -> int:
        return sum(cv2.pointPolygonTest(self._polygon, seen.point, measureDist=False) >= 0 for seen in objects)

    def see(self, key: int, seen: Seen) -> Iterator[Event]:
        depth = cv2.pointPolygonTest(self._polygon, seen.point, measureDist=True)  # below zero is outside
        visit = self._visits.get(key)
        if visit is None:
            if depth >= 0:
                self._visits[key] = Visit(seen, seen.moment)
                yield Event(seen.moment, self.name, "enter", seen.track_id, seen.class_id)
            return
        if depth >= 0 or visit.is_inside:
            visit.until = seen.moment
        visit.is_inside = depth >= 0
        is_clear = -depth > MARGIN * seen.size
        if is_clear or seen.moment.seconds - visit.until.seconds > LEAVING_SECONDS:
            yield from self.lose(key)

    def lose(self, key: int) -> Iterator[Event]:
        if visit := self._visits.pop(key, None):
            seconds = visit.until.seconds - visit.entry.moment.seconds
            yield Event(visit.until, self.name, "leave", visit.entry.track_id, visit.entry.class_id, seconds)
