"""What a frame stage is, and how a list of them runs beside the model."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from utils.core.instances import Instances
from utils.video.frames import Detected, Ended, Frame, SourceEnd
from utils.video.sources import Source

MAX_PENDING = 3  # frames that the model may be ahead of the stages
TICK_SECONDS = 0.25


class FrameStage:
    """One step after the model. It gets each source's frames in order, one at a time."""

    def process(self, frame: Frame, found: Instances) -> Instances:
        """Returns what the next stage gets: `found` itself, some of its rows, or a copy with a further column."""
        raise NotImplementedError

    def tick(self) -> None:
        """Called a few times a second, also while no frame comes."""

    def end_source(self, end: SourceEnd) -> None:
        """Called once for each source, after its last frame."""

    def close(self, failed: bool) -> None:
        """Called once, last stage first. `failed` says that an error is ending the run."""


class Each(FrameStage):
    """A stage with no state: it calls `action(frame, found, *arguments)`."""

    def __init__(self, action: Callable[..., None], *arguments: object) -> None:
        self._action = action
        self._arguments = arguments

    def process(self, frame: Frame, found: Instances) -> Instances:
        self._action(frame, found, *self._arguments)
        return found


class PerSource(FrameStage):
    """Gives each source a stage of its own, or none. It is made from the first frame, and closed after the last."""

    def __init__(self, make: Callable[[Frame], FrameStage | None]) -> None:
        self._make = make
        self._stages: dict[Source, FrameStage | None] = {}

    def process(self, frame: Frame, found: Instances) -> Instances:
        if frame.source not in self._stages:
            self._stages[frame.source] = self._make(frame)
        stage = self._stages[frame.source]
        return stage.process(frame, found) if stage else found

    def end_source(self, end: SourceEnd) -> None:
        if stage := self._stages.pop(end.source, None):
            stage.close(failed=False)

    def close(self, failed: bool) -> None:
        with ExitStack() as stack:  # so that all are closed, even if one fails
            for stage in filter(None, self._stages.values()):
                stack.callback(stage.close, failed)


class StageRunner:
    """Passes each frame through the stages on a worker thread. A stage's error is raised by a later call."""

    def __init__(self, stages: Sequence[FrameStage], worker: Executor) -> None:
        self._stages = stages
        self._worker = worker
        self._pending: deque[Future[None]] = deque()
        self._ticked_at = time.monotonic()

    def take(self, item: Detected | Ended) -> None:
        self._pending.append(self._worker.submit(self._pass_through, item))
        self.wait()

    def tick(self) -> None:
        if time.monotonic() - self._ticked_at >= TICK_SECONDS:
            self._ticked_at = time.monotonic()
            self._pending.append(self._worker.submit(self._tick_all))
        self.wait()

    def wait(self, max_pending: int = MAX_PENDING) -> None:
        """Block until the worker is at most this far behind."""
        while self._pending and (len(self._pending) > max_pending or self._pending[0].done()):
            self._pending.popleft().result()

    def _tick_all(self) -> None:
        for stage in self._stages:
            stage.tick()

    def _pass_through(self, item: Detected | Ended) -> None:
        for stage in self._stages:
            if isinstance(item, Ended):
                for end in item.ends:
                    stage.end_source(end)
            else:
                item = Detected(item.frame, stage.process(*item))


@contextmanager
def running(stages: Sequence[FrameStage]) -> Iterator[StageRunner]:
    """However the block ends, the worker finishes its frames and then every stage is closed."""
    with ExitStack() as stack:
        for stage in stages:
            stack.push(partial(_close, stage))
        runner = StageRunner(stages, stack.enter_context(ThreadPoolExecutor(1)))
        yield runner
        runner.wait(max_pending=0)


def _close(stage: FrameStage, error_type: type[BaseException] | None, *_details: object) -> None:
    stage.close(failed=error_type is not None)
