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
    entered_at: Moment
    class_id: int  # as it entered, so that a class's entries and its time are of the same objects
    until: Moment  # its first frame outside, or else its latest
    is_inside: bool = True


class ZoneCounter:
    """An object enters at once. It leaves only when it is clear of the zone, so one that jitters enters once."""

    def __init__(self, name: str, points: Sequence[Point]) -> None:
        self.name = name
        self.occupancy = 0  # the objects inside in the latest frame
        self._polygon = np.array(points, np.float32)
        self._visits: dict[int, Visit] = {}

    def see(self, moment: Moment, objects: Sequence[Seen]) -> Iterator[Event]:
        self.occupancy = 0
        for seen in objects:
            depth = cv2.pointPolygonTest(self._polygon, seen.point, measureDist=True)  # below zero is outside
            visit = self._visits.get(seen.track_id)
            if depth >= 0:
                self.occupancy += 1
            if visit is None:
                if depth >= 0:
                    self._visits[seen.track_id] = Visit(moment, seen.class_id, moment)
                    yield Event(moment, self.name, "enter", seen.track_id, seen.class_id)
                continue
            if depth >= 0 or visit.is_inside:
                visit.until = moment
            visit.is_inside = depth >= 0
            is_clear = -depth > MARGIN * max(seen.width, seen.height)
            if is_clear or moment.seconds - visit.until.seconds > LEAVING_SECONDS:
                yield from self.lose(seen.track_id)

    def lose(self, track_id: int) -> Iterator[Event]:
        if visit := self._visits.pop(track_id, None):
            seconds = visit.until.seconds - visit.entered_at.seconds
            yield Event(visit.until, self.name, "leave", track_id, visit.class_id, seconds)
