"""Frames with their objects, one after another, for detect.py and `detector.stream` alike."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from utils.settings.schema import DetectSettings
from utils.video.frame_folders import list_videos
from utils.video.frames import Detected, Ended, Flow, Frame
from utils.video.pipeline.finders import Finder
from utils.video.readers import Reader
from utils.video.sources import Source, list_sources


def sources_of(settings: DetectSettings) -> list[Source]:
    return list_videos(settings.source, settings.frame_rate) if settings.track else list_sources(settings.source)


def flow_of(
    finder: Finder,
    sources: Sequence[Source],
    settings: DetectSettings,
    with_weak: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
) -> Flow:
    """The reading begins with the first item that is asked for."""
    items = Reader(finder.framing, settings).read(sources, should_stop)
    flow = _detected(items, finder, with_weak or settings.track)
    if not settings.track:
        return flow
    from utils.video.pipeline.tracked import tracked  # it imports SciPy

    return tracked(flow, finder.thresholds, settings.look_ahead)


def _detected(items: Generator[Frame | Ended, None, None], finder: Finder, with_weak: bool) -> Flow:
    with closing(items):
        for item in items:
            if isinstance(item, Ended):
                yield item
                continue
            item.model_began = time.monotonic()
            found = finder.find(item, with_weak)
            item.model_seconds = time.monotonic() - item.model_began
            yield Detected(item, found)
