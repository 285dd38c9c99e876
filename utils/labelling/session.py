"""A sitting: the store, and the assistant that learns from it. Any thread may call it."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from utils.core.files import FileError
from utils.core.images import read_header
from utils.core.logs import warn
from utils.labelling.boxes import Box, Boxes, as_instances, boxes_of
from utils.labelling.learning.assistant import Assistant
from utils.labelling.learning.edits import count_edits
from utils.labelling.progress import Score, advice, curve
from utils.labelling.store import OWN_FOLDER, Store
from utils.labelling.work import State, Work
from utils.settings.labelling import LabelSettings


class Shown(NamedTuple):
    """A picture, as the page gets it."""

    id: str
    name: str
    size: tuple[int, int]
    state: State
    boxes: Boxes
    offer: Boxes
    is_waiting: bool  # for the assistant's boxes
    previous: str | None  # among those that are finished or skipped
    following: str | None


@contextmanager
def assistant_for(store: Store, settings: LabelSettings) -> Iterator[Assistant]:
    """It knows every labelled picture. For --suggest it gets no folder, since the page may be using that."""
    folder = None if settings.suggest else store.labelled.folder / OWN_FOLDER / "learning"
    with closing(Assistant(store.ids(), store.locate, folder, settings.weights, str(settings.device))) as assistant:
        classes = store.labelled.classes
        if not classes.names:
            for name in assistant.known_names:
                classes.id_of(name)
        assistant.set_names(classes.names)
        finished = {key: work.boxes for key, work in store.work.items() if work.state == "finished"}
        for key, boxes in (store.given_labels() | finished).items():
            assistant.learn(key, as_instances(boxes))
        yield assistant


class Session:
    def __init__(self, store: Store, assistant: Assistant) -> None:
        self.store = store
        self._assistant = assistant
        self._lock = threading.RLock()
        self._ids = set(store.ids())
        self._unreadable: set[str] = set()
        self._current: str | None = None
        self._offers: dict[str, Boxes] = {}  # the latest, of pictures that nobody has edited
        self._scores = {key: _score(work) for key, work in store.work.items() if _is_scored(work)}

    def __contains__(self, picture_id: str) -> bool:
        return picture_id in self._ids

    def next(self) -> Shown | None:
        """The same one, until it is finished or skipped. Drafts come first."""
        while picture_id := self._choose():
            try:
                return self.open(picture_id)
            except FileError as error:
                warn(f"passing over {error}")
                self._unreadable.add(picture_id)
        return None

    def _choose(self) -> str | None:
        with self._lock:
            excluded = self._unreadable | set(self._in_state("skipped"))
            work = self.store.work.get(self._current or "")
            if not self._current or self._current in excluded or (work and work.state != "open"):
                drafts = [key for key in self._in_state("open") if key not in excluded]
                self._current = drafts[-1] if drafts else self._assistant.next(excluded)
            return self._current

    def open(self, picture_id: str) -> Shown:
        size, is_waiting = self.store.size(picture_id), False
        if picture_id not in self.store.work:
            offer = self.store.pictures[picture_id].given
            if offer is None:
                found = self._assistant.offer(picture_id)  # outside the lock, since it may wait a little
                offer, is_waiting = () if found is None else boxes_of(found, size), found is None
            self._offers[picture_id] = offer
        return self.shown(picture_id, is_waiting)

    def shown(self, picture_id: str, is_waiting: bool = False) -> Shown:
        with self._lock:
            size, done = self.store.size(picture_id), self._in_state("finished", "skipped")
            place = done.index(picture_id) if picture_id in done else len(done)
            neighbours = done[place - 1] if place else None, next(iter(done[place + 1 : place + 2]), None)
            if work := self.store.work.get(picture_id):
                return Shown(picture_id, work.origin.name, size, work.state, work.boxes, work.offer, False, *neighbours)
            picture = self.store.pictures[picture_id]
            offer = self._offers.get(picture_id, picture.given or ())
            return Shown(picture_id, picture.name, size, "open", offer, offer, is_waiting, *neighbours)

    def save(self, picture_id: str, before: Boxes, after: Boxes, state: State | None) -> Shown:
        with self._lock:
            was_finished = picture_id in self.store.labelled.entries
            work = self.store.save(picture_id, before, after, state)
            self._offers.pop(picture_id, None)
            if _is_scored(work):
                self._scores[picture_id] = _score(work)
            else:
                self._scores.pop(picture_id, None)
            if work.state == "finished":
                self._assistant.learn(picture_id, as_instances(work.boxes))
            elif was_finished:
                self._assistant.forget(picture_id)
            return self.shown(picture_id)

    def snap(self, picture_id: str, xyxy: tuple[float, ...]) -> tuple[tuple[float, ...], int | None] | None:
        """The object at a rough box, or at a click, which is a box with no area. Its class, if that is known."""
        found = self._assistant.snap(picture_id, np.array(xyxy))
        if found is None:
            return None
        box = Box.within(self.store.size(picture_id), found[0].tolist(), 0)
        return (box.xyxy, None if found[1] is None else int(found[1])) if box.has_area else None

    def name_class(self, class_id: int | None, name: str) -> int:
        """With no id, it is added."""
        with self._lock:
            labelled, before = self.store.labelled, deepcopy(self.store.labelled.classes)
            try:
                if class_id is None:
                    class_id = labelled.classes.add(name)
                else:
                    labelled.classes.rename(class_id, name)
                labelled.save()
            except BaseException:
                labelled.classes = before
                raise
            self._assistant.set_names(labelled.classes.names)
            return class_id

    def listed(self, search: str) -> list[tuple[str, Work]]:
        """The pictures that have been worked on, latest first, whose name or state has this text."""
        with self._lock:
            rows = reversed(self.store.work.items())
            return [(key, one) for key, one in rows if search.lower() in f"{one.origin.name} {one.state}".lower()]

    def counts(self) -> dict[str, int]:
        with self._lock:
            finished, skipped = len(self._in_state("finished")), len(self._in_state("skipped"))
            unreadable = len(self._unreadable)
            remaining = len(self._ids) - finished - skipped - unreadable
            return {"open": remaining, "finished": finished, "skipped": skipped, "unreadable": unreadable}

    def progress(self) -> dict[str, Any]:
        with self._lock:
            names, scores = [*self.store.labelled.classes.names], dict(self._scores)
            entries = self.store.labelled.entries.values()
            by_class = Counter(box.class_id for entry in entries for box in entry.boxes)
        box_counts = {name: by_class[class_id] for class_id, name in enumerate(names)}
        return {
            "names": names,
            "box_counts": list(box_counts.values()),
            "counts": self.counts(),
            "scores": [{"id": key, **score._asdict()} for key, score in scores.items()],
            "curve": curve(list(scores.values())),
            "advice": advice(list(scores.values()), box_counts),
            "assistant": self._assistant.status(),
        }

    def _in_state(self, *states: State) -> list[str]:
        return [key for key, work in self.store.work.items() if work.state in states]


def suggested_files(store: Store, assistant: Assistant, count: int) -> list[str]:
    """Without those that were skipped in the page, or cannot be read."""
    skipped = {key for key, work in store.work.items() if work.state == "skipped"}
    files: list[str] = []
    for key in assistant.suggest(count + len(skipped)):
        if key in skipped or len(files) == count:
            continue
        try:
            path = store.locate(key)
            read_header(path)
            files.append(str(path))
        except FileError as error:
            warn(f"passing over {error}")
    return files


def _is_scored(work: Work) -> bool:
    return work.state == "finished" and work.is_scored


def _score(work: Work) -> Score:
    edits = count_edits(as_instances(work.offer), as_instances(work.boxes))
    return Score(edits.objects, edits.total)
