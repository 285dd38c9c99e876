"""Frames with their objects, one after another, as the sources give them."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from utils.core.instances import Instances
from utils.video.frames import Frame, SourceEnd
from utils.video.pipeline.finders import Finder, timed_find
from utils.video.readers import Reader
from utils.video.sources import Source


class Detected(NamedTuple):
    frame: Frame
    found: Instances


class Ended(NamedTuple):
    """It comes after the last frame of these sources."""

    ends: list[SourceEnd]


Flow = Generator[Detected | Ended, None, None]


def detected(
    finder: Finder, reader: Reader, sources: Sequence[Source], with_weak: bool, should_stop: Callable[[], bool]
) -> Flow:
    """The sources are read on other threads. `should_stop` is asked between frames, and also while none comes."""
    unfinished = dict.fromkeys(sources)  # a set that keeps its order
    with reader.reading(sources) as queue:
        while unfinished and not should_stop():
            item = queue.get(timeout=0.1)
            if isinstance(item, Frame):
                yield Detected(item, timed_find(finder, item, with_weak))
            elif isinstance(item, SourceEnd):
                del unfinished[item.source]
                yield Ended([item])
        yield Ended([reader.end_of(source, stopped_early=True) for source in unfinished])
