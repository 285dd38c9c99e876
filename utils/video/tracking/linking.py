"""Join the pieces of a track that an occlusion has broken, by the motion on both sides of the gap and by looks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.assignment import cheapest_pairs
from utils.core.geometry.boxes import Floats
from utils.video.tracking.appearance import look_costs
from utils.video.tracking.matching import OTHER_CLASS_COST, Indices
from utils.video.tracking.motion import BOX_NOISE, FIRST_SPEED, misfit, sizes_of

END_SECONDS, END_ROWS = 1.0, 3  # how much of a piece tells where it is going; the longer counts
END_NOISE = 2.0  # times BOX_NOISE: an object is half hidden where its piece ends, and averaging does not mend that
MAX_COST = 9.0
LOOK_WEIGHT = 2.0  # a piece's mean look is surer than one frame's
GAP_COST = 1.0  # for each second
ROUNDS = (0.15, 0.4, 1.0)  # shares of the longest gap: short gaps go first, so that longer pieces decide the long ones


class Detections(NamedTuple):
    """Of some frames in a row. Each field has a row for each detection, in the order of time."""

    frames: Indices
    keys: Indices  # of the matcher's tracks
    seconds: Floats
    classes: Indices
    confidence: Floats
    # As in `Matches`.
    positions: Floats
    looks: Floats
    clearness: Floats
    is_alone: NDArray[np.bool_]


class End(NamedTuple):
    """A straight line through the detections at one end of a piece. All but the first two fields are (4,)."""

    seconds: float
    middle_seconds: float  # of those detections, where the line is surest
    position: Floats  # at `middle_seconds`
    speed: Floats
    speed_var: Floats  # in object sizes


@dataclass(frozen=True, eq=False)
class Piece:
    """Detections that are known to be one object's."""

    detections: Detections
    rows: Indices
    end_seconds: float  # how much of it tells where it is going
    keys: tuple[int, ...]  # of the matcher's tracks that it is made of, the earliest first

    @cached_property
    def first(self) -> End:
        return self._end(self.rows)

    @cached_property
    def last(self) -> End:
        return self._end(self.rows[::-1])

    @cached_property
    def look(self) -> tuple[Floats, float]:
        """The mean look, and from 0 to 1 how far it can be trusted."""
        weights = self.detections.clearness[self.rows] ** 2
        return weights @ self.detections.looks[self.rows] / max(weights.sum(), 1e-9), min(weights.sum() / 2, 1)

    def votes(self, class_count: int, from_frame: int = 0) -> Floats:
        rows = self.rows[self.detections.frames[self.rows] >= from_frame]
        weights = self.detections.confidence[rows] + 1e-3
        return np.bincount(self.detections.classes[rows], weights, class_count).astype(float)

    def _end(self, rows: Indices) -> End:
        seconds = self.detections.seconds[rows]
        count = max(np.count_nonzero(np.abs(seconds - seconds[0]) <= self.end_seconds), END_ROWS)
        seconds, positions = seconds[:count], self.detections.positions[rows[:count]]
        times, mean = seconds - seconds.mean(), positions.mean(0)
        noise = (END_NOISE * BOX_NOISE) ** 2
        speed_var = 1 / (times @ times / noise + 1 / FIRST_SPEED**2)
        return End(seconds[0], seconds.mean(), mean, speed_var * (times @ (positions - mean)) / noise, speed_var)


class Scene(NamedTuple):
    """What holds for all the pieces."""

    longest_gap: float  # seconds
    after_seconds: float  # a piece that ends before this is not continued: those frames are given out already
    acceleration: Floats  # (4,)
    class_count: int


def linked(pieces: Sequence[Piece], scene: Scene) -> list[Piece]:
    for share in ROUNDS:
        if len(pieces) > 1:
            pieces = _one_round(pieces, share * scene.longest_gap, scene)
    return list(pieces)


def _one_round(pieces: Sequence[Piece], longest_gap: float, scene: Scene) -> list[Piece]:
    seconds = pieces[0].detections.seconds
    starts, ends = seconds[[(piece.rows[0], piece.rows[-1]) for piece in pieces]].T
    gaps = starts - ends[:, None]
    may_follow = (gaps > 0) & (gaps <= longest_gap) & (ends > scene.after_seconds)[:, None]
    earlier, later = np.flatnonzero(may_follow.any(1)), np.flatnonzero(may_follow.any(0))
    if not len(earlier):
        return list(pieces)
    costs = _costs([pieces[row] for row in earlier.tolist()], [pieces[row] for row in later.tolist()], scene)
    costs[~may_follow[np.ix_(earlier, later)]] = np.inf
    rows, columns = cheapest_pairs(costs, MAX_COST)
    successors = dict(zip(earlier[rows].tolist(), later[columns].tolist(), strict=True))

    joined = []
    for index in sorted(set(range(len(pieces))) - set(successors.values())):
        piece = pieces[index]
        while index in successors:
            index = successors[index]
            rest = pieces[index]
            piece = replace(piece, rows=np.concatenate([piece.rows, rest.rows]), keys=piece.keys + rest.keys)
        joined.append(piece)
    return joined


def _costs(earlier: Sequence[Piece], later: Sequence[Piece], scene: Scene) -> Floats:
    """(earlier, later): how unlikely it is that each is continued by each."""
    (first_looks, first_trust), (second_looks, second_trust) = (
        map(np.array, zip(*(piece.look for piece in pieces), strict=True)) for pieces in (earlier, later)
    )
    costs = LOOK_WEIGHT * look_costs(first_looks, second_looks) * first_trust[:, None] * second_trust
    first_votes, second_votes = (
        np.array([piece.votes(scene.class_count) for piece in pieces]) for pieces in (earlier, later)
    )
    first_votes, second_votes = (votes / votes.max(1, keepdims=True) for votes in (first_votes, second_votes))
    costs += OTHER_CLASS_COST * (1 - np.minimum(first_votes @ second_votes.T, 1))
    return costs + _motion_costs(
        _stacked([piece.last for piece in earlier]), _stacked([piece.first for piece in later]), scene.acceleration
    )


def _stacked(ends: Sequence[End]) -> list[Floats]:
    return [np.array(column).reshape(len(ends), -1) for column in zip(*ends, strict=True)]


def _motion_costs(lasts: Sequence[Floats], firsts: Sequence[Floats], acceleration: Floats) -> Floats:
    """The two ends' mean speed must lead from one to the other, and their speeds must be alike."""
    end, end_middle, end_position, end_speed, end_var = (column[:, None] for column in lasts)  # (earlier, 1, 4)
    start, start_middle, start_position, start_speed, start_var = firsts  # (later, 4)
    sizes = np.sqrt(sizes_of(lasts[2])[:, None] * sizes_of(start_position))
    span = np.abs(start_middle - end_middle)
    drift_var = acceleration**2 * span
    end_var, start_var = end_var + drift_var / 6, start_var + drift_var / 6

    speed_var = 1 / (1 / end_var + 1 / start_var)
    speed = speed_var * (end_speed / end_var + start_speed / start_var)
    spread = (END_NOISE * BOX_NOISE) ** 2 + speed_var * span**2
    costs = misfit(np.moveaxis(((start_position - end_position - speed * span) / sizes) ** 2 / spread, 2, 0))
    costs += np.log(spread / BOX_NOISE**2).sum(2) / 2
    turn = ((start_speed - end_speed) / sizes) ** 2 / (end_var + start_var + drift_var)
    return costs + misfit(np.moveaxis(turn, 2, 0)) + GAP_COST * (start - end)[..., 0]
