"""One picture from a source, and the queue in which pictures wait for the model."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from utils.core.images import Pixels, scale_image
from utils.core.tiling import Framing
from utils.streams.sources import Source

WAITING = 3  # frames decoded ahead of the model
MAX_KEPT_PIXELS = 30_000_000  # a larger image is decoded again to be drawn, so that several never wait in memory


@dataclass(eq=False)
class Frame:
    """Its pixels are made when they are first asked for, so a frame that is dropped costs little."""

    source: Source
    framing: Framing
    size: tuple[int, int]
    decode: Callable[[], Pixels]
    number: int | None = None  # from 1; None for a still image
    seconds: float = 0.0
    rate: Fraction = Fraction(30)  # frames a second
    live: bool = False

    @property
    def stem(self) -> str:
        return self.source.stem if self.number is None else f"{self.source.stem}_{self.number}"

    @cached_property
    def pixels(self) -> Pixels:
        return self.decode()

    @cached_property
    def scaled(self) -> Pixels:
        """From all the pixels, as the Python API scales an array, so that both give the same boxes."""
        is_kept = self.size[0] * self.size[1] <= MAX_KEPT_PIXELS
        return scale_image(self.pixels if is_kept else self.decode(), self.size, self.framing.long_side(self.size))


class Ended(NamedTuple):
    source: Source
    failure: str | None = None


class FrameQueue:
    """A file waits for room. A live source never does: its new frame takes the place of its last."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.dropped: Counter[Source] = Counter()
        self._items: deque[Frame | Ended | BaseException] = deque()
        self._changed = threading.Condition()

    def put(self, item: Frame | Ended | BaseException) -> None:
        with self._changed:
            if isinstance(item, Frame) and item.live:
                for index, old in enumerate(self._items):
                    if isinstance(old, Frame) and old.source is item.source:
                        self._items[index] = item
                        self.dropped[item.source] += 1
                        return
            elif isinstance(item, Frame):
                self._changed.wait_for(lambda: self._waiting() < WAITING or self.stop.is_set())
            self._items.append(item)
            self._changed.notify_all()

    def get(self, timeout: float) -> Frame | Ended | None:
        """Raises what a reader has raised."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._items, timeout):
                return None
            item = self._items.popleft()
            self._changed.notify_all()
        if isinstance(item, BaseException):
            raise item
        return item

    def close(self) -> None:
        with self._changed:
            self.stop.set()
            self._changed.notify_all()

    def _waiting(self) -> int:
        return sum(isinstance(each, Frame) and not each.live for each in self._items)
