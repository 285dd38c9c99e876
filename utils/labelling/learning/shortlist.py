"""The few hundred pictures among which the next is chosen, and what is known of each."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.datasets.choosing import labelling_order
from utils.datasets.labels.records import Record
from utils.datasets.look_alikes import alike_pairs
from utils.labelling.learning.candidates import Detected
from utils.labelling.learning.edits import NO_BOXES
from utils.labelling.learning.features import Features, Glance

REMEMBERED = 1000  # finished pictures, which the next should not be like
LENGTH, CHOSEN_AHEAD = 400, 32


@dataclass(eq=False)
class Picture:
    """It is glanced at first, which is quick, and examined later."""

    key: str
    path: Path
    size: tuple[int, int]
    thumbnail: Pixels
    glance: Glance
    doubt: float
    group: int = 0  # near-repeats share one
    features: Features | None = None  # once it is examined
    detected: Detected | None = None
    detected_by: Path | None = None
    judged_by: int = -1  # the version of the examples

    def proposals(self) -> Instances:
        """The COCO detector's, of no class."""
        assert self.features
        boxes, objectness = self.features.proposals_xyxy.numpy(), self.features.objectness.numpy()
        found = Instances(boxes, np.full(len(boxes), -1), confidence=objectness)
        return found.scaled(np.divide(self.size, self.features.size))

    def record(self, labels: Instances = NO_BOXES) -> Record:
        return Record(self.path, self.size, labels, 0, labelled_classes=frozenset())


class Shortlist:
    """Any thread may call it."""

    def __init__(self) -> None:
        self.length = LENGTH
        self._lock = threading.RLock()
        self._waiting: dict[str, None] = {}  # the keys that wait for a place, in order
        self._pictures: dict[str, Picture] = {}
        self._finished: deque[Picture] = deque(maxlen=REMEMBERED)
        self._group_count = 0
        self._ranked: list[Picture] | None = None

    def get(self, key: str) -> Picture | None:
        return self._pictures.get(key)

    def pictures(self) -> list[Picture]:
        with self._lock:
            return list(self._pictures.values())

    def queue(self, keys: Iterable[str]) -> None:
        with self._lock:
            self._waiting.update(dict.fromkeys(key for key in keys if key not in self._pictures))

    def unqueue(self, key: str) -> None:
        with self._lock:
            self._waiting.pop(key, None)

    def newcomer(self) -> str | None:
        """The key to add next, if there is room."""
        with self._lock:
            return next(iter(self._waiting), None) if len(self._pictures) < self.length else None

    def add(self, picture: Picture) -> None:
        with self._lock:
            self._find_group(picture)
            self.remove(picture.key)
            self._pictures[picture.key] = picture

    def remove(self, key: str) -> None:
        with self._lock:
            self._waiting.pop(key, None)
            self._pictures.pop(key, None)
            self._ranked = None

    def finish(self, picture: Picture) -> None:
        """The least useful picture gives way too, or the list would fill up with those that are never chosen."""
        with self._lock:
            if self._waiting and len(self._pictures) >= self.length:
                last = self.ranked()[-1].key
                self.remove(last)
                self.queue([last])
            if not picture.group:
                self._find_group(picture)
            self.remove(picture.key)
            self._finished.append(replace(picture, features=None, detected=None))

    def set_doubt(self, picture: Picture, doubt: float) -> None:
        with self._lock:
            picture.doubt, self._ranked = doubt, None

    def ranked(self) -> list[Picture]:
        with self._lock:
            if self._ranked is None:
                self._ranked = self.in_order(self.pictures(), CHOSEN_AHEAD)
            return self._ranked

    def in_order(self, pictures: Sequence[Picture], count: int) -> list[Picture]:
        """The first `count` are chosen for variety too."""
        if not pictures:
            return []
        looks = np.stack([one.glance.look.numpy() for one in (*pictures, *self._finished)])
        own, finished = looks[: len(pictures)], looks[len(pictures) :]
        doubts, groups = np.array([one.doubt for one in pictures]), [one.group for one in pictures]
        order = labelling_order(doubts, own, groups, finished, [one.group for one in self._finished], count)
        return [pictures[index] for index in order]

    def _find_group(self, picture: Picture) -> None:
        known = [*self._finished, *self._pictures.values(), picture]
        records, thumbnails = [one.record() for one in known], np.stack([one.thumbnail for one in known])
        pairs = alike_pairs(records, thumbnails, [len(known) - 1], range(len(known) - 1))
        self._group_count += 1
        picture.group = known[pairs[0][1]].group if pairs else self._group_count
