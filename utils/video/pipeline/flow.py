"""Frames with their objects, one after another, for detect.py and `detector.stream` alike."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace

from utils.errors import InputError
from utils.settings.cameras import Camera
from utils.settings.schema import DetectSettings
from utils.video.frame_folders import list_videos
from utils.video.frames import Detected, Ended, Flow, Frame
from utils.video.pipeline.finders import Finder
from utils.video.pipeline.stillness import Stillness
from utils.video.readers import Reader
from utils.video.sources import Source, list_sources, with_unique_names, with_unique_stems

MAX_BATCH = 16


def sources_of(settings: DetectSettings) -> list[Source]:
    """Those under `sources`, then those of --source."""
    sources = [_source_of(camera, settings.frame_rate) for camera in settings.sources.cameras]
    if settings.source or not sources:
        sources += (
            list_videos(settings.source, settings.frame_rate) if settings.track else list_sources(settings.source)
        )
    return with_unique_names(with_unique_stems(sources) if settings.sources.cameras else sources)


def _source_of(camera: Camera, frame_rate: float | None) -> Source:
    source, *others = list_videos([camera.address], frame_rate, camera.place)
    if others:
        raise InputError(f"{camera.place} '{camera.name}' stands for {len(others) + 1:,} videos. Give each its name.")
    return replace(source, name=camera.name, stem=re.sub(r"[^\w-]+", "_", camera.name), is_waited_for=True)


def flow_of(
    finder: Finder,
    sources: Sequence[Source],
    settings: DetectSettings,
    with_weak: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
) -> Flow:
    """The reading begins with the first item that is asked for."""
    items = Reader(finder.framing, settings).read(sources, should_stop)
    flow = _detected(items, finder, with_weak or settings.track, settings.skip_still)
    if not settings.track:
        return flow
    from utils.video.pipeline.tracked import tracked

    return tracked(flow, finder.thresholds, settings.look_ahead)


def _detected(items: Generator[list[Frame] | Ended, None, None], finder: Finder, with_weak: bool, skips: bool) -> Flow:
    """With `skips`, a live frame in which nothing has moved keeps its source's last detections."""
    stillness: defaultdict[Source, Stillness] = defaultdict(lambda: Stillness(finder.thresholds))
    with closing(items):
        for item in items:
            if isinstance(item, Ended):
                yield item
                continue
            batch = []
            for frame in item:
                frame.model_began = time.monotonic()
                kept = stillness[frame.source].kept_for(frame) if skips and frame.live else None
                if kept is None:
                    batch.append(frame)
                else:
                    frame.skipped_model = True
                    yield Detected(frame, kept)
            for frame, found in _found_in(batch, finder, with_weak):
                if skips and frame.live:
                    stillness[frame.source].remember(frame, found)
                yield Detected(frame, found)


def _found_in(batch: Sequence[Frame], finder: Finder, with_weak: bool) -> list[Detected]:
    began = time.monotonic()
    parts = (batch[start : start + MAX_BATCH] for start in range(0, len(batch), MAX_BATCH))
    found = [each for part in parts for each in finder.find_all(part, with_weak)]
    for frame in batch:
        frame.model_seconds = (time.monotonic() - began) / len(batch)
    return list(map(Detected, batch, found))
