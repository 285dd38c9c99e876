"""From tracks to the objects that are counted. One object may have several tracks in turn, and a track may be false.

A new track is watched for a moment. Then it is taken as an object that was lost there, as a new one, or not yet.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.video.counting.counters import Seen

WATCHING_SECONDS = 1.0
HIDDEN_SECONDS = 8.0  # a new track may continue an object that has been lost for so long
OVERLAP_SECONDS = 0.5  # a tracker may show an object's old track and its new one together for so long
# One that is lost at the frame's edge has left. It is kept only for as long as a tracker may find it again.
AT_EDGE_SECONDS, GONE_FRAMES = 3.0, 5
# A track that stays in one place is doubted if its confidence is below both of these. Most such are signs or statues.
SURE_CONFIDENCE = 0.5
SURE_SHARE = 0.6  # of the mean confidence of its class's moving objects, since a weak model is sure of nothing
# Lengths are in object sizes.
MOVED = 1.0  # from where it was first seen
REACH = 1.25  # from where a lost object may be, to the track that continues it
MOST_GROWTH = 2.5  # from the one's size to the other's
MOVING_SPEED = 0.2  # in a second


class Track:
    def __init__(self, first: Seen) -> None:
        self.key = 0  # of its object, once it is taken as one
        self.first = first
        self.recent: deque[Seen] = deque()  # of the last WATCHING_SECONDS
        self.last_frame = 0
        self.has_moved = False
        self.confidence = 0.0  # the mean
        self._frame_count = 0

    @property
    def last(self) -> Seen:
        return self.recent[-1]

    @property
    def size(self) -> float:
        """Of its largest recent box: one that is half hidden is too small."""
        return max(seen.size for seen in self.recent)

    @property
    def past(self) -> list[Seen]:
        """All of a young track. An older one that is still to be taken has hardly moved, so this is enough."""
        return [self.first, *(seen for seen in self.recent if seen is not self.first)]

    @property
    def velocity(self) -> Floats:
        seconds = self.last.moment.seconds - self.recent[0].moment.seconds
        return np.subtract(self.last.point, self.recent[0].point) / max(seconds, WATCHING_SECONDS / 2)

    @property
    def kept_until(self) -> float:
        wait = AT_EDGE_SECONDS if self.last.is_at_edge else HIDDEN_SECONDS + WATCHING_SECONDS
        return self.last.moment.seconds + wait

    def add(self, seen: Seen, frame: int) -> None:
        self.recent.append(seen)
        while len(self.recent) > 2 and seen.moment.seconds - self.recent[1].moment.seconds > WATCHING_SECONDS:
            self.recent.popleft()
        self.last_frame = frame
        self.has_moved = self.has_moved or math.dist(self.first.point, seen.point) > MOVED * self.size
        self._frame_count += 1
        self.confidence += (seen.confidence - self.confidence) / self._frame_count


class Objects:
    """Of one video. Each has a key, which is its own for as long as it stays."""

    def __init__(self) -> None:
        self._tracks: dict[int, Track] = {}  # by id
        self._free_keys = count(1)
        self._frame = 0
        # Of the moving objects so far, by class.
        self._confidence_sums: defaultdict[int, float] = defaultdict(float)
        self._sightings: Counter[int] = Counter()

    def see(self, seconds: float, frame_objects: Sequence[Seen]) -> Iterator[tuple[int, Seen]]:
        """What is to be counted, each with its object's key. A track that is taken now gives its past too."""
        self._frame += 1
        for seen in frame_objects:
            if seen.track_id not in self._tracks:
                self._tracks[seen.track_id] = Track(seen)
            track = self._tracks[seen.track_id]
            track.add(seen, self._frame)
            if track.has_moved:
                self._confidence_sums[seen.class_id] += seen.confidence
                self._sightings[seen.class_id] += 1
            if track.key:
                yield track.key, seen
        yield from self.take_new(born_before=seconds - WATCHING_SECONDS)

    def take_new(self, born_before: float = math.inf) -> Iterator[tuple[int, Seen]]:
        for track in list(self._tracks.values()):
            if track.key or track.first.moment.seconds > born_before or self._is_doubted(track):
                continue
            past = track.past
            if lost := self._continued_by(track):
                track.key = self._tracks.pop(lost.last.track_id).key  # if that id comes back, it is a new track
                past = [seen for seen in past if seen.moment.seconds > lost.last.moment.seconds]
            else:
                track.key = next(self._free_keys)
            yield from ((track.key, seen) for seen in past)

    def drop_gone(self, seconds: float) -> list[int]:
        """Returns the keys of the objects that are gone."""
        gone = [
            self._tracks.pop(track_id)
            for track_id, track in list(self._tracks.items())
            if self._frame - track.last_frame > GONE_FRAMES and seconds > track.kept_until
        ]
        return [track.key for track in gone if track.key]

    def drop_all(self) -> list[int]:
        gone, self._tracks = self._tracks.values(), {}
        return [track.key for track in gone if track.key]

    def _is_doubted(self, track: Track) -> bool:
        class_id = track.last.class_id
        usual = self._confidence_sums[class_id] / max(self._sightings[class_id], 1)
        return not track.has_moved and track.confidence < min(SURE_CONFIDENCE, SURE_SHARE * usual)

    def _continued_by(self, new: Track) -> Track | None:
        lost = [track for track in self._tracks.values() if track.key and track.last_frame < new.last_frame]
        nearest = min(lost, key=lambda track: _distance(track, new), default=None)
        return nearest if nearest and _distance(nearest, new) < REACH else None


def _distance(lost: Track, new: Track) -> float:
    """In sizes, from the new track to where the lost one may be. It is infinite if they cannot be one object."""
    last = lost.last
    gap = new.first.moment.seconds - last.moment.seconds
    smaller, size = sorted((lost.size, new.size))
    if last.is_at_edge or not -OVERLAP_SECONDS < gap < HIDDEN_SECONDS:
        return math.inf
    if last.class_id != new.last.class_id or size > MOST_GROWTH * smaller:
        return math.inf
    if lost.velocity @ new.velocity < -((MOVING_SPEED * size) ** 2):  # one went in by a door, and another came out
        return math.inf
    start = next(seen for seen in new.past if seen.moment.seconds >= last.moment.seconds)
    offset = np.subtract(start.point, last.point)
    # While it was hidden, it may have stopped at once, or gone on at up to twice the speed that was seen.
    way = (lost.velocity + new.velocity) * max(gap, 0)
    share = np.clip(offset @ way / max(float(way @ way), 1e-9), 0, 1)
    return float(np.linalg.norm(offset - share * way)) / size
