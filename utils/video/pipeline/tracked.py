"""Put a tracker for each source into a flow of frames."""

import statistics
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from utils.core.files import FileError
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.video.frames import Detected, Ended, Flow, Frame
from utils.video.sources import Source
from utils.video.tracking.breaks import is_break
from utils.video.tracking.live import LiveTracker
from utils.video.tracking.look_ahead import LookAheadTracker
from utils.video.tracking.matching import Sighting

# Looking ahead answers many frames at once. Passing on so many for each new one keeps the model and the stages busy.
FRAMES_PASSED_ON = 2
RECENT_STEPS = 5  # the usual step from frame to frame is the median of so many


def tracked(flow: Flow, thresholds: Floats, look_ahead: bool) -> Flow:
    """`flow` must hold the weak boxes too. Only files are looked ahead in, since their frames can be read again."""
    followers: dict[Source, Follower] = {}
    with closing(flow):
        for item in flow:
            if isinstance(item, Ended):
                for end in item.ends:
                    if end.source in followers:
                        yield from followers.pop(end.source).finish()
                yield item
                continue
            source = item.frame.source
            if source not in followers:
                followers[source] = Follower(item.frame, thresholds, look_ahead and source.path is not None)
            yield from followers[source].push(*item)


class Follower:
    """One source's tracker, and the frames that wait for its answers.

    The tracker works in the first frame's pixels, so its tracks go on when a stream changes its size.
    """

    def __init__(self, first: Frame, thresholds: Floats, looks_ahead: bool) -> None:
        kind: type[LookAheadTracker | LiveTracker] = LookAheadTracker if looks_ahead else LiveTracker
        self._new_tracker = partial(kind, thresholds, count(1))
        self._tracker = self._new_tracker()
        self._size = first.size
        self._seconds = first.seconds - 1 / float(first.rate)
        self._steps: deque[float] = deque(maxlen=RECENT_STEPS)
        self._looks_ahead = looks_ahead
        self._replay = Replay(first.source, first.framing)
        self._frames: deque[Frame] = deque()
        self._answers: deque[Instances] = deque()

    def push(self, frame: Frame, found: Instances) -> Iterator[Detected]:
        if self._is_after_a_break(frame.seconds):
            self._answers += self._tracker.finish()
            self._tracker = self._new_tracker()
        found = _resized(found, frame.size, self._size)
        self._answers += self._tracker.push(Sighting(frame.seconds, self._size, frame.scaled, found))
        self._frames.append(self._without_pixels(frame) if self._looks_ahead else frame)
        return self._answered(min(len(self._answers), FRAMES_PASSED_ON))

    def finish(self) -> Iterator[Detected]:
        self._answers += self._tracker.finish()
        return self._answered(len(self._answers))

    def _is_after_a_break(self, seconds: float) -> bool:
        step, self._seconds = seconds - self._seconds, seconds
        self._steps.append(step)
        return is_break(step, statistics.median_low(self._steps))

    def _answered(self, frame_count: int) -> Iterator[Detected]:
        for _ in range(frame_count):
            frame = self._frames.popleft()
            yield Detected(frame, _resized(self._answers.popleft(), self._size, frame.size))

    def _without_pixels(self, frame: Frame) -> Frame:
        """They are decoded again if they are asked for. Holding them for many seconds would take gigabytes."""
        if frame.source.frame_files:
            return replace(frame)
        return replace(frame, decode=partial(self._replay.pixels, frame.number or 1))


def _resized(found: Instances, size: tuple[int, int], new_size: tuple[int, int]) -> Instances:
    return found if size == new_size else found.scaled(np.divide(new_size, size, dtype=np.float32))


class Replay:
    """A second reading of a video file. It is quick for frames that are asked for in order."""

    def __init__(self, source: Source, framing: Framing) -> None:
        self._source = source
        self._framing = framing
        self._lock = threading.Lock()
        self._frames: Generator[Frame, None, None] | None = None
        self._number = 0  # of the last frame that was read

    def pixels(self, number: int) -> Pixels:
        from utils.video.decoding import video_frames

        with self._lock:
            if self._frames is None or number <= self._number:
                self._frames = video_frames(self._source, self._framing)
            for frame in self._frames:
                self._number = frame.number or 0
                if self._number == number:
                    return frame.pixels
        raise FileError(self._source.name, f"no longer has frame {number}. Leave the file as it is while it is read.")
