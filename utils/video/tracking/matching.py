"""Give each frame's detections to the tracks so far. This is the part that live tracking and looking ahead share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.assignment import cheapest_pairs
from utils.core.geometry.boxes import Floats, areas, intersections, overlaps, xyxy_to_yolo
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.video.tracking.appearance import LOOK_LENGTH, look_costs, looks_of
from utils.video.tracking.camera import Camera
from utils.video.tracking.motion import MOTION_FIELDS, Motion, Table

# Costs are negative log likelihoods.
MAX_COST = 11.0  # of a match
WEAK_COST = 4.0  # for a detection below its threshold, which may continue a track but not start one
OTHER_CLASS_COST = 4.0
MISSED_COST = 1.0  # for a track that was not seen in the last frame
UNCONFIRMED_COST = 2.0
CONFIRMING_HITS = 3
LOST_FRAMES = 3  # a track is not lost sooner, so it outlasts dropped frames and a short reconnect
LOOK_SECONDS = 0.5  # how long a track's look takes to follow a change
DUPLICATE_IOU = 0.35  # a detection that covers a matched one so far is a second box on the same object
ALONE_SHARE = 0.3  # a box is alone if none of its class covers this much of it

Indices = NDArray[np.intp]


class Sighting(NamedTuple):
    """A frame, as a tracker takes it."""

    seconds: float
    size: tuple[int, int]
    image: Pixels  # it may be a smaller copy
    found: Instances


class Matches(NamedTuple):
    """The detections of a frame that belong to a track. Each field has a row for each of them."""

    found: Instances
    tracks: Indices  # rows of `Matcher.tracks`
    positions: Floats  # (n, 4) centres and sides, with the camera's offset taken off
    looks: Floats  # (n, LOOK_LENGTH)
    clearness: Floats  # (n,) the share of the box that no other covers; 0 where the frame shows nothing
    is_alone: NDArray[np.bool_]  # if not, it is often a second box on an object, or one box around two


class Matcher:
    def __init__(self, thresholds: Floats, lost_seconds: float) -> None:
        """`thresholds` holds each class's confidence that starts a track. One ends if unseen for `lost_seconds`."""
        fields = [
            *MOTION_FIELDS,
            ("key", int),  # unique among this matcher's tracks
            ("id", np.int64),  # what a live tracker shows it as; 0 until then
            ("hits", int),
            ("misses", int),  # frames since it was last seen
            ("born_at", float),
            ("seen_at", float),
            ("look", float, (LOOK_LENGTH,)),
            ("look_weight", float),
            ("votes", float, (len(thresholds),)),  # each class's sum of confidences
        ]
        self.tracks: Table = np.zeros(0, fields)
        self.camera = Camera()
        self.motion = Motion()
        self._thresholds = thresholds
        self._lost_seconds = lost_seconds
        self._seconds = 0.0
        self._next_key = 1

    def match(self, sighting: Sighting) -> Matches:
        seconds, size, image, found = sighting
        step_seconds, self._seconds = seconds - self._seconds, seconds
        self._drop_lost()
        self.motion.advance(self.tracks, step_seconds)

        boxes = found.boxes_xyxy
        is_strong = found.confidence >= self._thresholds[found.classes]
        self.camera.follow(image, boxes[is_strong], size)
        positions = xyxy_to_yolo(boxes.astype(float), 1, 1)  # in pixels
        positions[:, :2] -= self.camera.offset
        looks = looks_of(image, boxes, size)
        covered = _covered_shares(boxes, is_strong)
        clearness = 1 - covered.max(1, initial=0) if np.ptp(image[::16, ::16]) else np.zeros(len(boxes))
        is_alone = covered.max(1, initial=0, where=found.classes[:, None] == found.classes) < ALONE_SHARE

        costs = self._costs(positions, looks, clearness, found.classes, is_strong)
        rows, matched = cheapest_pairs(costs, MAX_COST)
        seen = self.tracks[rows]
        self.motion.correct(seen, positions[matched], (seen["hits"] >= CONFIRMING_HITS) & (seen["misses"] == 0))
        self.tracks[rows] = seen

        new = _newcomers(boxes, is_strong, matched)
        rows = np.concatenate([rows, self._add_tracks(positions[new])])
        kept = np.concatenate([matched, new])
        matches = Matches(found[kept], rows, positions[kept], looks[kept], clearness[kept], is_alone[kept])
        self._remember(matches, step_seconds)
        return matches

    def _drop_lost(self) -> None:
        tracks = self.tracks
        is_lost = (self._seconds - tracks["seen_at"] > self._lost_seconds) & (tracks["misses"] >= LOST_FRAMES)
        is_lost |= (tracks["hits"] < CONFIRMING_HITS) & (tracks["misses"] > tracks["hits"])
        if is_lost.any():
            self.tracks = tracks[~is_lost]

    def _costs(
        self, positions: Floats, looks: Floats, clearness: Floats, classes: Indices, is_strong: NDArray[np.bool_]
    ) -> Floats:
        """(tracks, detections)."""
        tracks = self.tracks
        costs = self.motion.costs(tracks, positions)
        costs += look_costs(tracks["look"], looks) * np.minimum(tracks["look_weight"], 1)[:, None] * clearness
        class_shares = tracks["votes"][:, classes] / tracks["votes"].max(1, keepdims=True, initial=1e-9)
        costs += OTHER_CLASS_COST * (1 - class_shares)
        costs[tracks["misses"] > 0] += MISSED_COST
        costs[tracks["hits"] < CONFIRMING_HITS] += UNCONFIRMED_COST
        costs[:, ~is_strong] += WEAK_COST
        return costs

    def _add_tracks(self, positions: Floats) -> Indices:
        """Returns their rows."""
        first_row, count = len(self.tracks), len(positions)
        if count:
            new = np.zeros(count, self.tracks.dtype)
            self.motion.start(new, positions)
            new["key"] = self._next_key + np.arange(count)
            new["born_at"] = self._seconds
            self._next_key += count
            self.tracks = np.concatenate([self.tracks, new])
        return first_row + np.arange(count)

    def _remember(self, matches: Matches, step_seconds: float) -> None:
        tracks, rows = self.tracks, matches.tracks
        tracks["misses"] += 1
        tracks["misses"][rows] = 0
        tracks["hits"][rows] += 1
        tracks["seen_at"][rows] = self._seconds
        tracks["votes"][rows, matches.found.classes] += np.maximum(matches.found.confidence, 1e-3)

        weights = matches.clearness**2
        most_weight = max(LOOK_SECONDS / max(step_seconds, 1e-3), 2)
        totals = np.minimum(tracks["look_weight"][rows] + weights, most_weight)
        shares = weights / np.maximum(totals, 1e-9)
        tracks["look"][rows] += shares[:, None] * (matches.looks - tracks["look"][rows])
        tracks["look_weight"][rows] = totals


def _covered_shares(boxes_xyxy: Floats, is_strong: NDArray[np.bool_]) -> Floats:
    """(n, n): how much of each box each other strong one covers."""
    shared = intersections(boxes_xyxy, boxes_xyxy)
    np.fill_diagonal(shared, 0)
    shared[:, ~is_strong] = 0
    return shared / np.maximum(areas(boxes_xyxy), 1e-9)[:, None]


def _newcomers(boxes_xyxy: Floats, is_strong: NDArray[np.bool_], matched: Indices) -> Indices:
    is_free = is_strong.copy()
    is_free[matched] = False
    free = np.flatnonzero(is_free)
    if not len(free):
        return free
    return free[overlaps(boxes_xyxy[free], boxes_xyxy[matched]).max(1, initial=0) < DUPLICATE_IOU]
