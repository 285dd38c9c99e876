"""The slow work on pictures, done ahead of the user, so that an offer is ready when its picture opens."""

import statistics
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from utils.core.images import read_header, read_image, read_thumbnail
from utils.datasets.thumbnails import SIDE
from utils.errors import LookonceError
from utils.inference.letterbox import round_up
from utils.labelling.learning.features import Networks
from utils.labelling.learning.knowledge import Knowledge
from utils.labelling.learning.shortlist import Picture, Shortlist

SMALLEST_SIZE, LARGEST_SIZE, SIZED_PICTURES = 320, 768, 5
FEWEST_READY, CHOICE = 4, 8  # until so many pictures are ready, one is examined for each so many glanced at
FRONT = 24  # of the order: these pictures get each new detector's boxes
JUDGED_AGAIN = 8  # pictures at the front, after each finished one


class Scout:
    """Any thread may call it."""

    def __init__(
        self, keys: Sequence[str], locate: Callable[[str], Path], networks: Networks, knowledge: Knowledge
    ) -> None:
        self._locate, self._networks, self._knowledge = locate, networks, knowledge
        self.imgsz = _working_size(keys, locate)
        self.shortlist = Shortlist()
        self.unreadable: set[str] = set()
        self._networks_lock = threading.Lock()
        self._judged = 0, 0  # the version of the examples, and how many pictures they have judged

    def step(self, wanted: str | None) -> bool:
        """Do the most urgent piece of work. `wanted` is the picture that is open. False if there is none to do."""
        task = self._next_task(wanted)
        if task:
            task()
        return task is not None

    def ready(self, excluded: Collection[str]) -> str | None:
        """The best picture that is examined, or else the best."""
        ranked = [picture for picture in self.shortlist.ranked() if picture.key not in excluded]
        return next((picture.key for picture in sorted(ranked, key=lambda one: one.features is None)), None)

    def examined(self, key: str) -> Picture | None:
        """On the list or not. None if it cannot be read."""
        picture = self.shortlist.get(key) or self._glanced(key)
        return picture if picture and self._examine(picture) else None

    def enlist(self, key: str) -> None:
        if picture := self._glanced(key):
            self.shortlist.add(picture)

    def prepare(self, picture: Picture) -> None:
        """Bring its features, its detections and its doubt up to date."""
        knowledge = self._knowledge
        detector, version = knowledge.detector, knowledge.version
        if not self._examine(picture):
            return
        assert picture.features
        if detector and picture.detected_by != detector.path:
            with self._reading(picture.key):
                picture.detected = detector.detect(picture.path, picture.size, picture.features.size)
            picture.detected_by = detector.path
        picture.judged_by = version
        if (doubt := knowledge.doubt(picture)) is not None:
            self.shortlist.set_doubt(picture, doubt)

    def _next_task(self, wanted: str | None) -> Callable[[], None] | None:
        shortlist, detector, version = self.shortlist, self._knowledge.detector, self._knowledge.version

        def is_raw(picture: Picture) -> bool:
            return picture.features is None or bool(detector and picture.detected_by is None)

        if wanted and wanted not in self.unreadable:
            if (picture := shortlist.get(wanted)) is None:
                return partial(self.enlist, wanted)
            if is_raw(picture):
                return partial(self.prepare, picture)

        pictures, newcomer = shortlist.pictures(), shortlist.newcomer()
        ready_count = sum(picture.features is not None for picture in pictures)
        if newcomer and (ready_count >= FEWEST_READY or len(pictures) < CHOICE * (ready_count + 1)):
            return partial(self.enlist, newcomer)

        ranked = shortlist.ranked()
        for picture in ranked[:FRONT]:
            if is_raw(picture) or (detector and picture.detected_by != detector.path):
                return partial(self.prepare, picture)
        judged_count = self._judged[1] if self._judged[0] == version else 0
        stale = [picture for picture in ranked[:JUDGED_AGAIN] if picture.judged_by != version]
        if stale and judged_count < JUDGED_AGAIN:
            self._judged = version, judged_count + 1
            return partial(self.prepare, stale[0])
        return next((partial(self.prepare, picture) for picture in ranked if is_raw(picture)), None)

    def _glanced(self, key: str) -> Picture | None:
        with self._reading(key):
            path = self._locate(key)
            size = read_header(path).size
            image, thumbnail = read_image(path, size, self.imgsz), read_thumbnail(path, size, SIDE)
            with self._networks_lock:
                glance = self._networks.glance(image)
            # As if every box were in doubt.
            return Picture(key, path, size, thumbnail, glance, doubt=max(glance.object_count(), 1) ** -0.5)
        return None

    def _examine(self, picture: Picture) -> bool:
        with self._reading(picture.key), self._networks_lock:
            if picture.features is None:
                image = read_image(picture.path, picture.size, self.imgsz)
                picture.features = self._networks.features(image, picture.glance)
        return picture.features is not None

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        """A picture that cannot be read is passed over. The page says why, if it comes to open it."""
        try:
            yield
        except LookonceError:
            self.unreadable.add(key)
            self.shortlist.remove(key)


def _working_size(keys: Sequence[str], locate: Callable[[str], Path]) -> int:
    """The long side at which the networks see every picture."""
    sides = []
    for key in keys[:SIZED_PICTURES]:
        with suppress(LookonceError):
            sides.append(max(read_header(locate(key)).size))
    return round_up(min(max(statistics.median_high(sides or [LARGEST_SIZE]), SMALLEST_SIZE), LARGEST_SIZE), 32)
