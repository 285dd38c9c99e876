"""All that the labelling page asks of the models. Answers come at once: three threads do the work behind them."""

from __future__ import annotations

import hashlib
import itertools
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.core.logs import progress_bar, quiet, warn
from utils.devices.cpu import return_freed_memory
from utils.errors import LookonceError
from utils.labelling.learning.edits import NO_BOXES

if TYPE_CHECKING:  # these load torch, and the first picture must not wait for that
    from utils.labelling.learning.detector import Detector
    from utils.labelling.learning.learner import Learner
    from utils.labelling.learning.shortlist import Picture

MOST_EARLIER = 300  # of the pictures that were labelled before this sitting, the latest so many are learnt
FIT_EVERY, TRAIN_FROM = 8, 100  # pictures, while those are being learnt
# An offer waits for the last picture to be learnt only if that holds this share of all the objects so far.
BIG_SHARE, BIG_WAIT_SECONDS = 0.15, 0.5
IDLE_SECONDS, CLOSING_SECONDS = 0.5, 30


class Assistant:
    """Any thread may call it. A picture goes by its key, and boxes are in its upright pixels."""

    def __init__(
        self,
        keys: Sequence[str],
        locate: Callable[[str], Path],
        folder: Path | None,
        weights: str | None = None,
        device: str = "",
    ) -> None:
        """`locate` gives a picture's file. `folder` keeps the detector; with none, it can only `suggest`."""
        # Shuffled, since neighbours in a folder are often alike.
        self._keys = sorted(keys, key=lambda key: hashlib.sha256(key.encode(errors="replace")).digest())
        self._locate, self._folder, self._device = locate, folder, device
        self._own = _own_detector(weights, device) if weights else None
        if device and not weights:
            _check_device(device)
        self.known_names = self._own.card.names if self._own else ()
        self._names: tuple[str, ...] = ()

        self._changed = threading.Condition()  # guards the next three, and wakes the threads
        self._finished: set[str] = set()
        self._news: dict[str, tuple[Instances | None, int]] = {}  # labels to learn or None to forget, and their turn
        self._is_learning = False
        self._object_count, self._is_big_news = 0, False
        self._turns = itertools.count()
        self._open: str | None = None
        self._snapped_in: Picture | None = None
        self._learner: Learner | None = None
        self._problem: str | None = None
        self._is_closed = False
        self._threads: list[threading.Thread] = []
        if folder:
            self._spawn(self._start_up)

    def set_names(self, names: Sequence[str]) -> None:
        self._names = tuple(names)
        if self._own:
            self._own.match_classes(names)

    def learn(self, key: str, labels: Instances) -> None:
        self._object_count += len(labels)
        self._is_big_news = len(labels) > BIG_SHARE * self._object_count
        self._tell(key, labels)

    def forget(self, key: str) -> None:
        self._tell(key, None)

    def next(self, excluded: Collection[str] = ()) -> str | None:
        with self._changed:
            passed = self._finished.union(excluded)
        key = None
        if learner := self._learner:
            for skipped in filter(learner.scout.shortlist.get, set(excluded) - {self._open}):
                learner.scout.shortlist.remove(skipped)  # or such pictures would fill the front of the order
            key = learner.scout.ready(passed)
        key = key or next((key for key in self._keys if key not in passed), None)
        self._look_at(key)
        return key

    def offer(self, key: str) -> Instances | None:
        """None if it is not ready yet."""
        self._look_at(key)
        with self._changed:
            seconds = BIG_WAIT_SECONDS if self._is_big_news and self._learner else 0
            is_settled = self._changed.wait_for(lambda: not (self._news or self._is_learning), seconds)
            has_finished = bool(self._finished)
        learner = self._learner
        if self._is_closed or key in self._finished or not (has_finished or self._own):
            return NO_BOXES
        if learner is None:
            return None
        if key in learner.scout.unreadable or (is_settled and learner.knowledge.leader is None):
            return NO_BOXES
        picture = learner.scout.shortlist.get(key)
        return learner.knowledge.offer(picture) if picture and picture.features else None

    def snap(self, key: str, box_xyxy: Floats) -> tuple[Floats, int | None] | None:
        """The object at a rough box, or at a click, which is a box with no area. Its class, if that is known."""
        with self._changed:
            self._changed.wait_for(lambda: self._learner or self._is_closed, CLOSING_SECONDS)
        if self._learner is None:
            return None
        picture = self._snapped_in
        if picture is None or picture.key != key:
            picture = self._snapped_in = self._learner.scout.examined(key)
        return self._learner.knowledge.snap(picture, box_xyxy) if picture else None

    def suggest(self, count: int) -> list[str]:
        learner = self._learner or self._load()
        for _ in progress_bar(range(len(self._news)), desc="Learning the labelled pictures", delay=1):
            self._learn_step()
        return learner.suggest(count)

    def status(self) -> dict[str, Any]:
        learner = self._learner
        leader, rounds = (learner.knowledge.leader, learner.rounds) if learner else (None, None)
        return {
            "source": "detector" if leader == "both" else leader or "nothing",
            "is_training": bool(rounds and rounds.is_running),
            "rounds": rounds.count if rounds else 0,
            "problem": self._problem,
        }

    def close(self) -> None:
        self._stop()
        for thread in self._threads:
            thread.join(CLOSING_SECONDS)
        if self._learner and self._learner.rounds:
            self._learner.rounds.close()

    def _tell(self, key: str, labels: Instances | None) -> None:
        with self._changed:
            (self._finished.discard if labels is None else self._finished.add)(key)
            self._news.pop(key, None)
            self._news[key] = labels, next(self._turns)
            if len(self._news) > MOST_EARLIER:
                del self._news[next(iter(self._news))]
            if self._learner and labels is not None:
                self._learner.scout.shortlist.unqueue(key)
            self._changed.notify_all()

    def _look_at(self, key: str | None) -> None:
        with self._changed:
            self._open = key
            self._changed.notify_all()

    def _stop(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _load(self) -> Learner:
        from utils.labelling.learning.learner import Learner

        learner = Learner(self._keys, self._locate, self._folder, self._own, self._device)
        with self._changed:
            learner.scout.shortlist.queue(key for key in self._keys if key not in self._finished)
            self._learner = learner
            self._changed.notify_all()
        return learner

    def _start_up(self) -> None:
        self._load()
        for step in (self._scout_step, self._learn_step, self._train_step):
            self._spawn(self._repeat, step)

    def _spawn(self, work: Callable[..., None], *arguments: object) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:  # labelling by hand goes on, whatever has failed
                self._report(f"no more boxes are offered until label.py is started again: {_described(error)}")
                self._stop()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _report(self, problem: str) -> None:
        self._problem = problem
        warn(problem)

    def _repeat(self, step: Callable[[], bool]) -> None:
        """`step` returns whether it had anything to do."""
        was_busy = False
        while not self._is_closed:
            is_busy = step()
            if not is_busy:
                if was_busy:  # training needs the memory too
                    return_freed_memory()
                with self._changed:
                    self._changed.wait(0 if step == self._learn_step and self._news else IDLE_SECONDS)
            was_busy = is_busy

    def _scout_step(self) -> bool:
        assert self._learner
        self._learner.share_cores()
        return self._learner.scout.step(None if self._open in self._finished else self._open)

    def _learn_step(self) -> bool:
        """The latest first, since the user is waiting for that one."""
        assert self._learner
        with self._changed:
            if not self._news:
                return False
            key, (labels, turn) = self._news.popitem()
            self._is_learning = True
        self._learner.share_cores()
        self._learner.take(key, labels, turn)
        if len(self._news) % FIT_EVERY == 0:
            self._learner.knowledge.fit()
        with self._changed:
            self._is_learning = False
            self._changed.notify_all()
        return True

    def _train_step(self) -> bool:
        assert self._learner
        learnt_count = len(self._learner.knowledge.learnt)
        has_caught_up = len(self._news) < FIT_EVERY or learnt_count >= TRAIN_FROM
        has_all = len(self._finished) <= learnt_count + FIT_EVERY  # but for a few that are still being learnt
        try:
            if self._learner.train(self._names, may_start=has_caught_up, has_all_pictures=has_all):
                self._problem = None
        except LookonceError as error:  # the examples go on
            self._report(str(error))
        return False


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, LookonceError) else repr(error)


def _check_device(device: str) -> None:
    """One that the user has named is refused at once, and not in the background."""
    from utils.torch_utils import select_device

    with quiet(True):
        select_device(device)


def _own_detector(weights: str, device: str) -> Detector:
    from utils.labelling.learning.detector import Detector

    return Detector(weights, device, has_own_classes=True)
