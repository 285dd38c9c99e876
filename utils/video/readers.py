"""Read sources on threads of their own: one for all the files, and one for each live source."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from utils.core.files import FileError
from utils.core.images import read_header, read_unchanged
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.settings.schema import DetectSettings
from utils.video.frames import Frame, FrameQueue, Gap, SourceEnd
from utils.video.sources import Source
from utils.video.urls import fetch_image

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15  # seconds between attempts to reconnect
JOIN_SECONDS = 2  # how long the end of a run waits for the threads


@dataclass
class Progress:
    """How far a video has been read. It lasts through reconnections."""

    number: int = 0  # of the last frame
    seconds: float = 0.0  # of the last frame
    seen_at: float = 0.0  # when the last frame came, by the monotonic clock
    live: bool = False  # known from the first frame on
    is_lost: bool = False


class Reader:
    def __init__(self, framing: Framing, vid_stride: int, give_up_seconds: float | None) -> None:
        self._framing = framing
        self._vid_stride = vid_stride
        self._give_up_seconds = give_up_seconds
        self._queue = FrameQueue()
        self.gaps: list[Gap] = []

    @classmethod
    def of(cls, framing: Framing, settings: DetectSettings) -> "Reader":
        return cls(framing, settings.vid_stride, settings.reconnect.seconds if settings.reconnect else None)

    @contextmanager
    def reading(self, sources: Sequence[Source]) -> Iterator[FrameQueue]:
        """Each source puts its frames in the queue, and then one SourceEnd."""
        groups = [[source] for source in sources if not source.is_finite]
        groups.append([source for source in sources if source.is_finite])
        threads = [threading.Thread(target=self._read_all, args=(group,), daemon=True) for group in groups]
        for thread in threads:
            thread.start()
        try:
            yield self._queue
        finally:
            self._queue.close()
            deadline = time.monotonic() + JOIN_SECONDS  # a thread that waits for a silent server ends by itself later
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def end_of(self, source: Source, failure: str | None = None, stopped_early: bool = False) -> SourceEnd:
        return SourceEnd(source, failure, self._queue.dropped[source], stopped_early)

    def _read_all(self, sources: Sequence[Source]) -> None:
        for source in sources:
            try:
                if source.kind == "image":
                    self._read_image(source)
                elif source.frame_files:
                    self._read_frame_files(source, source.frame_files)
                else:
                    self._read_video(source)
                self._queue.put(self.end_of(source))
            except FileError as error:  # one bad file must not stop the rest of a folder
                self._queue.put(self.end_of(source, str(error)))
            except Exception as error:
                self._queue.put(error)
            if self._queue.stop.is_set():
                return

    def _read_image(self, source: Source) -> None:
        if source.path:
            self._put(self._frame_of_file(source, source.path))
        else:
            image = fetch_image(source.address, self._framing.input_spec)
            self._put(Frame(source, self._framing, (image.shape[1], image.shape[0]), lambda: image))

    def _read_frame_files(self, source: Source, files: Sequence[Path]) -> None:
        """A frame that cannot be read leaves a gap, and is reported at the end."""
        rate = Fraction(source.frame_rate) / self._vid_stride
        failures = []
        for index in range(0, len(files), self._vid_stride):
            if self._queue.stop.is_set():
                return
            try:
                frame = self._frame_of_file(source, files[index])
                self._put(replace(frame, number=index + 1, seconds=index / source.frame_rate, rate=rate))
            except FileError as error:
                failures.append(str(error))
        if failures:
            raise FileError(source.name, f"{len(failures):,} of its frames were left out. The first is {failures[0]}")

    def _frame_of_file(self, source: Source, path: Path) -> Frame:
        header = read_header(path)
        if header.cut_off:
            warn(f"{path}: is cut off, so its missing part is grey.")
        decode = partial(read_unchanged, path, header.size, spec=self._framing.input_spec)
        return Frame(source, self._framing, header.size, decode)

    def _put(self, frame: Frame) -> None:
        if not frame.live:
            frame.scaled  # noqa: B018 - decode and scale it on this thread, not on the model's
        self._queue.put(frame)

    def _read_video(self, source: Source) -> None:
        """A file is read once. A live source is connected to again whenever it is lost."""
        from utils.video.decoding import NotVideo, VideoError

        progress, pause = Progress(), FIRST_PAUSE
        while True:
            try:
                self._read_connection(source, progress)
                cause = "it ended"
            except NotVideo:
                self._read_image(source)
                return
            except VideoError as error:
                if not progress.live:  # a source that never worked is a mistake, not a gap
                    raise
                cause = error.cause
            if not progress.live or self._queue.stop.is_set():
                return

            if not progress.is_lost:
                warn(f"{source.name}: was lost after frame {progress.number}: {cause}. Reconnecting.")
                progress.is_lost, pause = True, FIRST_PAUSE
            if self._give_up_seconds and time.monotonic() - progress.seen_at > self._give_up_seconds:
                raise FileError(source.name, f"has been lost for {self._give_up_seconds:g} s: {cause}. Check it.")
            if self._queue.stop.wait(pause):
                return
            pause = min(2 * pause, LONGEST_PAUSE)

    def _read_connection(self, source: Source, progress: Progress) -> None:
        """Frame numbers and times go on from where the connection before this one left them."""
        from utils.video.decoding import video_frames

        start_seconds = 0.0
        with closing(video_frames(source, self._framing)) as frames:
            for frame in frames:
                if progress.is_lost:
                    start_seconds = progress.seconds + self._record_gap(source, progress)
                    progress.is_lost = False
                progress.number += 1
                progress.seconds = start_seconds + frame.seconds
                progress.seen_at = time.monotonic()
                progress.live = frame.live
                if self._queue.stop.is_set():
                    return
                if (progress.number - 1) % self._vid_stride == 0:
                    rate = frame.rate / self._vid_stride
                    self._put(replace(frame, number=progress.number, seconds=progress.seconds, rate=rate))

    def _record_gap(self, source: Source, progress: Progress) -> float:
        """Returns its length in seconds."""
        seconds = time.monotonic() - progress.seen_at
        self.gaps.append(Gap(source.name, progress.number, round(seconds, 2)))
        log(f"{source.name}: is back, after a gap of {seconds:.1f} s at frame {progress.number}.")
        return seconds
