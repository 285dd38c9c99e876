"""Tracking that answers each frame at once."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.video.tracking.matching import Indices, Matcher, Matches, Sighting
from utils.video.tracking.motion import at_edges, corners_of, sizes_of
from utils.video.tracking.placing import placed

LOST_SECONDS = 2.0  # an object that is hidden for longer gets a new id
SHOWN_HITS = 2  # a detection that the next frame does not repeat is mostly false
CROWDED_SECONDS = 0.4  # a new track that is not alone waits so long
COASTING_SECONDS = 0.2  # for so long, a track that is not detected is shown where it should be
COASTING_HITS = 5
MOST_CORRECTION = 3.0  # times the jitter
CUT_SHARE = 0.01  # of its own side: a box that is this near to the frame's edge is cut by it
CUT_CHANGE = 0.5  # object sizes in a second, by which a side that is cut may change


class LiveTracker:
    def __init__(self, thresholds: Floats, free_ids: Iterator[int] | None = None) -> None:
        self._matcher = Matcher(thresholds, LOST_SECONDS)
        self._last_seen: dict[int, tuple[Instances, int]] = {}  # by key: a frame's detections, and a row of them
        self._free_ids = free_ids or count(1)  # only tracks that are shown use one up
        self._is_first_frame = True
        self._seconds = 0.0

    def push(self, sighting: Sighting) -> list[Instances]:
        """This frame's tracked objects, as a list of one."""
        matches = self._matcher.match(sighting)
        tracks = self._matcher.tracks
        self._remember(matches)
        self._loosen_cut_sides(matches, sighting)
        is_shown = self._is_shown(matches, sighting.seconds)

        coasting = self._coasting(sighting)
        earlier = [found[[row]] for found, row in map(self._last_seen.__getitem__, tracks["key"][coasting].tolist())]
        found = Instances.concatenate([matches.found[is_shown], *earlier])
        rows = np.concatenate([matches.tracks[is_shown], coasting])
        positions = np.concatenate([self._steadied(matches)[is_shown], tracks["position"][coasting]])
        positions[:, :2] += self._matcher.camera.offset
        unnamed = rows[tracks["id"][rows] == 0]
        tracks["id"][unnamed] = [next(self._free_ids) for _ in unnamed]
        found = found.with_columns(classes=tracks["votes"][rows].argmax(1), track_id=tracks["id"][rows])
        return [placed(found, positions, tracks["misses"][rows] > 0, sighting.size)]

    def finish(self) -> list[Instances]:
        return []

    def _is_shown(self, matches: Matches, seconds: float) -> NDArray[np.bool_]:
        if self._is_first_frame:
            self._is_first_frame = False
            return np.ones(len(matches.tracks), np.bool_)
        tracks = self._matcher.tracks[matches.tracks]
        is_likely = matches.is_alone | (seconds - tracks["born_at"] >= CROWDED_SECONDS)
        return (tracks["id"] > 0) | (is_likely & (tracks["hits"] >= SHOWN_HITS))

    def _remember(self, matches: Matches) -> None:
        keys = self._matcher.tracks["key"]
        for row, key in enumerate(keys[matches.tracks].tolist()):
            self._last_seen[key] = matches.found, row
        for key in self._last_seen.keys() - keys.tolist():
            del self._last_seen[key]

    def _loosen_cut_sides(self, matches: Matches, sighting: Sighting) -> None:
        """A box grows fast as its object slides into the frame. That would break its track."""
        step_seconds, self._seconds = sighting.seconds - self._seconds, sighting.seconds
        is_cut = at_edges(matches.found.boxes_xyxy, sighting.size, CUT_SHARE)  # (n, 2)
        variances = (CUT_CHANGE * sizes_of(matches.positions)) ** 2 * step_seconds
        self._matcher.tracks["position_var"][matches.tracks, 2:] += is_cut * variances

    def _steadied(self, matches: Matches) -> Floats:
        """The filter's positions. Where the detections are steady, they are kept, since a filter lags in a turn."""
        sizes = sizes_of(matches.positions)
        corrections = (self._matcher.tracks["position"][matches.tracks] - matches.positions) / sizes
        limit = MOST_CORRECTION * self._matcher.motion.jitter
        return matches.positions + corrections.clip(-limit, limit) * sizes

    def _coasting(self, sighting: Sighting) -> Indices:
        """The rows of the tracks that have just been missed. One at the frame's edge has more likely left."""
        tracks = self._matcher.tracks
        is_recent = (tracks["misses"] > 0) & (sighting.seconds - tracks["seen_at"] <= COASTING_SECONDS)
        rows = np.flatnonzero(is_recent & (tracks["hits"] >= COASTING_HITS) & (tracks["id"] > 0))
        boxes = corners_of(tracks["position"][rows]) + np.tile(self._matcher.camera.offset, 2)
        return rows[(boxes[:, :2] > 0).all(1) & (boxes[:, 2:] < sighting.size).all(1)]
