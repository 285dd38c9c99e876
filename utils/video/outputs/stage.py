"""What a frame stage is, and how a list of them runs beside the model."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from utils.core.instances import Instances
from utils.video.frames import Frame, SourceEnd

MAX_PENDING = 3  # frames that the model may be ahead of the stages


class FrameStage:
    """One step after the model. It gets each source's frames in order, one at a time."""

    on_main_thread = False  # such stages run after all the others

    def process(self, frame: Frame, found: Instances) -> Instances:
        """Returns what the next stage gets: `found` itself, some of its rows, or a copy with a further column."""
        raise NotImplementedError

    def end_source(self, end: SourceEnd) -> None:
        """Called once for each source, after its last frame."""

    def close(self, failed: bool) -> None:
        """Called once, last stage first. `failed` says that an error is ending the run."""

    def wants_to_stop(self) -> bool:
        """Asked on the main thread between frames, and also while no frame comes."""
        return False


class StageRunner:
    """Passes each frame through the stages on a worker thread. A stage's error is raised by a later call."""

    def __init__(self, stages: Sequence[FrameStage], worker: Executor) -> None:
        self._stages = stages
        self._on_worker = [stage for stage in stages if not stage.on_main_thread]
        self._on_main = [stage for stage in stages if stage.on_main_thread]
        self._worker = worker
        self._pending: deque[Future[Instances] | Future[None]] = deque()

    def process(self, frame: Frame, found: Instances) -> None:
        future = self._worker.submit(_process, self._on_worker, frame, found)
        self._pending.append(future)
        if self._on_main:
            _process(self._on_main, frame, future.result())

    def end_sources(self, ends: Sequence[SourceEnd]) -> None:
        self._pending.append(self._worker.submit(_end_sources, self._on_worker, ends))
        _end_sources(self._on_main, ends)

    def wants_to_stop(self) -> bool:
        return any(stage.wants_to_stop() for stage in self._stages)

    def wait(self, max_pending: int = MAX_PENDING) -> None:
        """Block until the worker is at most this far behind."""
        while self._pending and (len(self._pending) > max_pending or self._pending[0].done()):
            self._pending.popleft().result()


@contextmanager
def running(stages: Sequence[FrameStage]) -> Iterator[StageRunner]:
    """However the block ends, the worker finishes its frames and then every stage is closed."""
    with ExitStack() as stack:
        for stage in stages:
            stack.push(partial(_close, stage))
        runner = StageRunner(stages, stack.enter_context(ThreadPoolExecutor(1)))
        yield runner
        runner.wait(max_pending=0)


def _process(stages: Sequence[FrameStage], frame: Frame, found: Instances) -> Instances:
    for stage in stages:
        found = stage.process(frame, found)
    return found


def _end_sources(stages: Sequence[FrameStage], ends: Sequence[SourceEnd]) -> None:
    for end in ends:
        for stage in stages:
            stage.end_source(end)


def _close(stage: FrameStage, error_type: type[BaseException] | None, *_details: object) -> None:
    stage.close(failed=error_type is not None)
