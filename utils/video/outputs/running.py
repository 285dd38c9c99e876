"""The one loop of detect.py and serve.py: reading, the model and the stages run side by side."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing

from utils.core.instances import Instances
from utils.devices.cpu import return_freed_memory
from utils.settings.schema import DetectSettings
from utils.video.frames import Detected, Frame
from utils.video.outputs.stage import FrameStage, running
from utils.video.pipeline.finders import Finder
from utils.video.pipeline.flow import flow_of
from utils.video.sources import Source

TRIM_SECONDS = 10


class MemoryTrim(FrameStage):
    """The commands keep freed memory for speed. A run of months would then stay as large as its worst backlog."""

    def __init__(self) -> None:
        self._trimmed_at = time.monotonic()

    def process(self, frame: Frame, found: Instances) -> Instances:
        if frame.live and time.monotonic() - self._trimmed_at > TRIM_SECONDS:
            return_freed_memory()
            self._trimmed_at = time.monotonic()
        return found


def run_sources(
    finder: Finder,
    sources: Sequence[Source],
    stages: Sequence[FrameStage],
    settings: DetectSettings,
    should_stop: Callable[[], bool],
    show: Callable[[Frame], None] | None = None,
) -> None:
    """Until the sources end, or `should_stop`. `show` gets each frame on this thread, once it is drawn."""
    with running([*stages, MemoryTrim()]) as runner:

        def between_frames() -> bool:
            runner.tick()  # which raises a stage's error, also while no frame comes
            return should_stop()

        with closing(flow_of(finder, sources, settings, bool(settings.save_dataset), between_frames)) as flow:
            for item in flow:
                runner.take(item)
                if show and isinstance(item, Detected):
                    runner.wait(max_pending=0)
                    show(item.frame)
