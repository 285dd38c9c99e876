"""One image from a source, and the queue in which frames wait for the model."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from utils.core.images import Pixels, scale_image
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.video.sources import Source

MAX_WAITING = 3  # frames decoded ahead of the model
BACKLOG_SECONDS, BACKLOG_PIXELS = 2.0, 40_000_000  # of one live source
MAX_KEPT_PIXELS = 30_000_000  # a larger image is decoded again to be drawn, so that several never wait in memory


@dataclass(eq=False)
class Frame:
    """Its pixels are made when they are first asked for, so a frame that is dropped costs little."""

    source: Source
    framing: Framing
    size: tuple[int, int]
    decode: Callable[[], Pixels]
    number: int | None = None  # from 1; None for a still image
    seconds: float = 0.0  # from the start of its video
    rate: Fraction = Fraction(30)  # frames a second
    live: bool = False
    clock: float | None = None  # the Unix time at which it came, unless it is a file's
    skipped_model: bool = False  # nothing has moved in it
    model_began: float = 0.0  # by the monotonic clock
    model_seconds: float = 0.0  # how long the model took for it

    @property
    def is_still(self) -> bool:
        return self.number is None

    @property
    def stem(self) -> str:
        return self.source.stem if self.is_still else f"{self.source.stem}_{self.number}"

    @cached_property
    def pixels(self) -> Pixels:
        return self.decode()

    @cached_property
    def drawn(self) -> Pixels:
        """The plain pixels, until a stage sets it to a copy with the detections on it."""
        return self.pixels

    @cached_property
    def scaled(self) -> Pixels:
        """The model's input. It is scaled from the full image, as in the Python API, so both give the same boxes."""
        is_kept = self.size[0] * self.size[1] <= MAX_KEPT_PIXELS
        pixels = self.pixels if is_kept else self.decode()
        return scale_image(pixels, self.size, self.framing.long_side(self.size))


class SourceEnd(NamedTuple):
    source: Source
    failure: str | None = None  # why it could not be read
    dropped: int = 0  # frames that newer ones replaced
    stopped_early: bool = False  # the run ended before the source did
    gaps: Sequence[dict[str, object]] = ()  # the times for which it was lost, as --json gives them


class Detected(NamedTuple):
    frame: Frame
    found: Instances


class Ended(NamedTuple):
    """It comes after the last frame of these sources."""

    ends: list[SourceEnd]


Flow = Generator[Detected | Ended, None, None]


class FrameQueue:
    """A file's frame waits for room. A live source's frame never waits: it pushes out that source's oldest."""

    def __init__(self, keeps_backlog: bool = False) -> None:
        """With no backlog, the model gets only the newest frame. With one, a burst from a network loses none."""
        self._keeps_backlog = keeps_backlog
        self.stop = threading.Event()
        self.dropped: Counter[Source] = Counter()
        self._items: deque[Frame | SourceEnd | BaseException] = deque()
        self._changed = threading.Condition()

    def put(self, item: Frame | SourceEnd | BaseException) -> None:
        with self._changed:
            if isinstance(item, Frame) and item.live:
                own = [old for old in self._items if isinstance(old, Frame) and old.source is item.source]
                while own and (len(own) >= self._room_for(item) or item.seconds - own[0].seconds > BACKLOG_SECONDS):
                    self._items.remove(own.pop(0))
                    self.dropped[item.source] += 1
            elif isinstance(item, Frame):
                self._changed.wait_for(lambda: self._file_frames_waiting() < MAX_WAITING or self.stop.is_set())
            self._items.append(item)
            self._changed.notify_all()

    def get(self, timeout: float) -> list[Frame] | SourceEnd | None:
        """A file's frame, or the live frames that wait, as a batch. None if nothing comes in time.

        An error that a reader has put in the queue is raised here.
        """
        with self._changed:
            if not self._changed.wait_for(lambda: self._items, timeout):
                return None
            item = self._items.popleft()
            self._changed.notify_all()
            if isinstance(item, BaseException):
                raise item
            if isinstance(item, SourceEnd):
                return item
            return self._batch_with(item) if item.live else [item]

    def close(self) -> None:
        with self._changed:
            self.stop.set()
            self._changed.notify_all()

    def _file_frames_waiting(self) -> int:
        return sum(1 for item in self._items if isinstance(item, Frame) and not item.live)

    def _batch_with(self, first: Frame) -> list[Frame]:
        """The oldest frame of each other live source joins the `first`."""
        batch = {first.source: first}
        for item in list(self._items):
            if isinstance(item, Frame) and item.live and item.source not in batch:
                batch[item.source] = item
                self._items.remove(item)
        return list(batch.values())

    def _room_for(self, frame: Frame) -> int:
        return BACKLOG_PIXELS // math.prod(frame.size) + 1 if self._keeps_backlog else 1
