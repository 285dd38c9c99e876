"""Draw each frame's detections once, and save the drawn images and videos."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from utils.core.image_formats import WRITTEN_SUFFIXES
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.tasks.drawing import draw_detections
from utils.tasks.task import Task
from utils.video.frames import Frame, SourceEnd
from utils.video.outputs.stage import FrameStage
from utils.video.sources import Source

if TYPE_CHECKING:  # it needs PyAV, which images do not
    from utils.video.video_file import VideoFile


@dataclass
class Drawing(FrameStage):
    """Sets `frame.drawn`, for the stages after it."""

    task: Task
    names: Sequence[str] | None  # None draws no captions
    with_conf: bool
    thickness: int | None

    def process(self, frame: Frame, found: Instances) -> Instances:
        frame.drawn = draw_detections(self.task, frame.pixels, found, self.names, self.with_conf, self.thickness)
        return found


class DrawnFiles(FrameStage):
    """An image file for each still image, and an MP4 for each video."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._videos: dict[Source, VideoFile] = {}

    def process(self, frame: Frame, found: Instances) -> Instances:
        if frame.is_still:
            write_image(self._folder / _image_name(frame.source), frame.drawn)
        else:
            self._video_of(frame).write(frame.drawn, frame.seconds)
        return found

    def end_source(self, end: SourceEnd) -> None:
        if end.source in self._videos:
            self._videos.pop(end.source).close()

    def close(self, failed: bool) -> None:
        with ExitStack() as stack:  # so that all are closed, even if one fails
            for video in self._videos.values():
                stack.callback(video.close)

    def _video_of(self, frame: Frame) -> VideoFile:
        if frame.source not in self._videos:
            from utils.video.video_file import VideoFile

            path = self._folder / f"{frame.source.stem}.mp4"
            self._videos[frame.source] = VideoFile(path, frame.size, frame.rate, frame.seconds)
        return self._videos[frame.source]


def _image_name(source: Source) -> str:
    """A drawn image keeps its source's format, if that format can be written."""
    if source.path and source.path.suffix.lower() in WRITTEN_SUFFIXES:
        return source.stem + source.path.suffix
    return f"{source.stem}.jpg"
