"""Tracking for files, which answers a frame only once it has seen the seconds after it.

It holds the detections of a window of frames, and no pixels, so its memory does not grow with the video.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.video.tracking.linking import END_SECONDS, Detections, Piece, Scene, linked
from utils.video.tracking.matching import Indices, Matcher, Matches, Sighting
from utils.video.tracking.placing import placed
from utils.video.tracking.smoothing import smooth_path

LOST_SECONDS = 0.3  # a longer gap is left to the linking, which sees both of its sides
GAP_SECONDS, GAP_FRAMES = 3.0, 8  # the longest gap that is bridged; the longer counts
MARGIN = 1.5  # times that gap: so much is held before and after the frames that are given out
BLOCK = 3.0  # times that gap: so much is given out at once
SHORTEST_SECONDS = 0.2  # a track that is detected for less time is mostly false
SHORTEST_CROWDED_SECONDS = 0.7  # the same, for one that is mostly not alone


class HeldFrame(NamedTuple):
    seconds: float
    size: tuple[int, int]
    camera_offset: Floats
    matches: Matches
    keys: Indices  # of the matcher's track for each match


@dataclass(eq=False)
class Identity:
    """What outlasts the window of a track that has been given out."""

    track_id: int
    votes: Floats  # for each class, from the frames that are given out


class Path(NamedTuple):
    """A row for each frame that a track is in."""

    frames: Indices
    rows: Indices  # of the detections
    positions: Floats
    track_ids: Indices
    classes: Indices


class LookAheadTracker:
    def __init__(self, thresholds: Floats, free_ids: Iterator[int] | None = None) -> None:
        self._matcher = Matcher(thresholds, LOST_SECONDS)
        self._class_count = len(thresholds)
        self._frames: list[HeldFrame] = []
        self._first_pending = 0  # the frames before it are given out
        self._identities: dict[int, Identity] = {}  # by the matcher's key; linked pieces share one
        self._free_ids = free_ids or count(1)

    def push(self, sighting: Sighting) -> list[Instances]:
        """The tracked objects of the frames that can now be answered, the oldest first. Mostly there are none."""
        matches = self._matcher.match(sighting)
        keys = self._matcher.tracks["key"][matches.tracks]
        self._frames.append(HeldFrame(sighting.seconds, sighting.size, self._matcher.camera.offset, matches, keys))
        pending_seconds = sighting.seconds - self._frames[self._first_pending].seconds
        pending_frames = len(self._frames) - self._first_pending
        if min(pending_seconds / GAP_SECONDS, pending_frames / GAP_FRAMES) < BLOCK + MARGIN:
            return []
        seconds = np.array([frame.seconds for frame in self._frames])
        margin_frames = math.ceil(MARGIN * GAP_FRAMES)
        end = min(int(seconds.searchsorted(seconds[-1] - MARGIN * GAP_SECONDS)), len(seconds) - margin_frames)
        if end <= self._first_pending:
            return []
        answers = self._answers(end)
        self._forget(max(min(int(seconds.searchsorted(seconds[end] - MARGIN * GAP_SECONDS)), end - margin_frames), 0))
        return answers

    def finish(self) -> list[Instances]:
        """Those of all the frames that are left."""
        return self._answers(len(self._frames)) if self._frames else []

    def _answers(self, end: int) -> list[Instances]:
        """For the pending frames before `end`."""
        begin, frames = self._first_pending, self._frames
        found = Instances.concatenate([frame.matches.found for frame in frames])
        detections = _detections(frames, found)
        paths = Path(*map(np.concatenate, zip(_no_path(), *self._paths(detections, end), strict=True)))
        self._first_pending = end

        answers = []
        for index in range(begin, end):
            own = np.flatnonzero(paths.frames == index)
            rows, positions = paths.rows[own], paths.positions[own]
            positions[:, :2] += frames[index].camera_offset
            objects = found[rows].with_columns(classes=paths.classes[own], track_id=paths.track_ids[own])
            answers.append(placed(objects, positions, detections.frames[rows] != index, frames[index].size))
        return answers

    def _paths(self, detections: Detections, end: int) -> Iterator[Path]:
        """Of the tracks in the pending frames before `end`."""
        begin, motion = self._first_pending, self._matcher.motion
        seconds = np.array([frame.seconds for frame in self._frames])
        step_seconds = float(np.median(np.diff(seconds))) if len(seconds) > 1 else 1.0
        longest_gap = max(GAP_SECONDS, GAP_FRAMES * step_seconds)
        after_seconds = seconds[begin - 1] if begin else -math.inf
        scene = Scene(longest_gap, after_seconds, motion.acceleration, self._class_count)

        for track in sorted(linked(self._pieces(detections), scene), key=lambda track: track.rows[0]):
            own_frames = detections.frames[track.rows]
            wanted = np.arange(max(own_frames[0], begin), min(own_frames[-1] + 1, end))
            is_alone = detections.is_alone[track.rows].mean() > 0.5
            shortest_seconds = SHORTEST_SECONDS if is_alone else SHORTEST_CROWDED_SECONDS
            fewest_rows = min(max(round(shortest_seconds / step_seconds), 2), len(seconds))
            is_real = len(track.rows) >= fewest_rows or track.keys[0] in self._identities
            if len(wanted) and is_real:
                track_id, class_id = self._identify(track, end)
                detected = detections.positions[track.rows]
                positions = smooth_path(seconds[own_frames], detected, seconds[wanted], step_seconds, motion.agility)
                rows = track.rows[own_frames.searchsorted(wanted, side="right") - 1]  # in a gap, the last before it
                yield Path(wanted, rows, positions, np.full(len(rows), track_id), np.full(len(rows), class_id))

    def _pieces(self, detections: Detections) -> list[Piece]:
        """The matcher's tracks. Those that an earlier window has linked are one piece."""
        groups: dict[Identity | int, list[int]] = {}
        for key in np.unique(detections.keys).tolist():
            groups.setdefault(self._identities.get(key, key), []).append(key)
        end_seconds = END_SECONDS / self._matcher.motion.agility ** (2 / 3)  # for so long, a path is about straight
        return [
            Piece(detections, np.flatnonzero(np.isin(detections.keys, keys)), end_seconds, tuple(keys))
            for keys in groups.values()
        ]

    def _identify(self, track: Piece, end: int) -> tuple[int, int]:
        """The track's id and class. The links that the frames before `end` rest on become final."""
        identity = self._identities.get(track.keys[0])
        if identity is None:
            identity = Identity(next(self._free_ids), np.zeros(self._class_count))
        keys = track.detections.keys[track.rows]
        given_out = np.count_nonzero(track.detections.frames[track.rows] < end)
        self._identities |= dict.fromkeys(keys[: given_out + 1].tolist(), identity)
        votes = identity.votes + track.votes(self._class_count, from_frame=self._first_pending)
        identity.votes = votes - track.votes(self._class_count, from_frame=end)
        return identity.track_id, int(votes.argmax())

    def _forget(self, frame_count: int) -> None:
        del self._frames[:frame_count]
        self._first_pending -= frame_count
        held = set(np.concatenate([frame.keys for frame in self._frames]).tolist())
        self._identities = {key: identity for key, identity in self._identities.items() if key in held}


def _no_path() -> Path:
    none = np.zeros(0, np.int64)
    return Path(none, none, np.zeros((0, 4)), none, none)


def _detections(frames: list[HeldFrame], found: Instances) -> Detections:
    seconds = np.array([frame.seconds for frame in frames])
    keys = np.concatenate([frame.keys for frame in frames])
    indices = np.repeat(np.arange(len(frames)), [len(frame.keys) for frame in frames])
    columns = {
        name: np.concatenate([getattr(frame.matches, name) for frame in frames])
        for name in ("positions", "looks", "clearness", "is_alone")
    }
    return Detections(indices, keys, seconds[indices], found.classes, found.confidence, **columns)
