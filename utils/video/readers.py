"""Read sources on threads of their own: one for all the files, and one for each live source."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from utils.core.files import FileError
from utils.core.images import read_header, read_image
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.settings.schema import DetectSettings
from utils.video.frames import Ended, Frame, FrameQueue, SourceEnd
from utils.video.sources import Source
from utils.video.urls import fetch_image

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5  # seconds between attempts to reconnect
MOST_GAPS = 1000  # that are listed for a source; the latest are kept
JOIN_SECONDS = 2  # how long the end of a run waits for the threads


class Reader:
    def __init__(self, framing: Framing, settings: DetectSettings) -> None:
        self._framing = framing
        self._vid_stride = settings.vid_stride
        self._give_up_seconds = settings.reconnect.seconds if settings.reconnect else math.inf
        self._queue = FrameQueue(keeps_backlog=settings.is_counting and not settings.view_img)
        self._gaps: defaultdict[Source, deque[dict[str, object]]] = defaultdict(lambda: deque(maxlen=MOST_GAPS))
        # Those that may be live, and have neither ended nor failed before their first frame.
        self._hopeful: set[Source] = set()
        self._never_reached: dict[Source, str] = {}  # each with its last error

    def read(
        self, sources: Sequence[Source], should_stop: Callable[[], bool]
    ) -> Generator[list[Frame] | Ended, None, None]:
        """Batches of frames, and each source's end. `should_stop` is asked between batches, and while none comes."""
        self._hopeful = {source for source in sources if not source.is_finite}
        groups = [[source] for source in sources if not source.is_finite]
        groups.append([source for source in sources if source.is_finite])
        threads = [threading.Thread(target=self._read_all, args=(group,), daemon=True) for group in groups]
        for thread in threads:
            thread.start()
        unfinished = dict.fromkeys(sources)  # a set that keeps its order
        try:
            while unfinished and not should_stop():
                item = self._queue.get(timeout=0.1)
                if isinstance(item, SourceEnd):
                    del unfinished[item.source]
                    yield Ended([item])
                elif item:
                    yield item
            yield Ended(
                [self._end_of(source, self._never_reached.get(source), stopped_early=True) for source in unfinished]
            )
        finally:
            self._queue.close()
            deadline = time.monotonic() + JOIN_SECONDS  # a thread that waits for a silent server ends by itself later
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _end_of(self, source: Source, failure: str | None = None, stopped_early: bool = False) -> SourceEnd:
        return SourceEnd(source, failure, self._queue.dropped[source], stopped_early, [*self._gaps.get(source, ())])

    def _read_all(self, sources: Sequence[Source]) -> None:
        for source in sources:
            try:
                if source.kind == "image":
                    self._read_image(source)
                elif source.frame_files:
                    self._read_frame_files(source, source.frame_files)
                else:
                    self._read_video(source)
                self._queue.put(self._end_of(source))
            except FileError as error:  # one bad file must not stop the rest of a folder
                if source.is_waited_for or self._hopeful - {source}:  # the run's end may be far off
                    warn(str(error))
                self._queue.put(self._end_of(source, str(error)))
            except Exception as error:
                self._queue.put(error)
            self._hopeful.discard(source)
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
        decode = partial(read_image, path, header.size, spec=self._framing.input_spec)
        return Frame(source, self._framing, header.size, decode)

    def _put(self, frame: Frame) -> None:
        if not frame.source.is_finite:
            frame.clock = round(time.time(), 3)
        if not frame.live:
            frame.scaled  # noqa: B018 - decode and scale it on this thread, not on the model's
        self._queue.put(frame)

    def _read_video(self, source: Source) -> None:
        from utils.video.decoding import NotVideo

        try:
            with closing(self._frames_across_gaps(source)) as frames:
                for index, frame in enumerate(frames):
                    if self._queue.stop.is_set():
                        return
                    if index % self._vid_stride == 0:
                        self._put(replace(frame, number=index + 1, rate=frame.rate / self._vid_stride))
        except NotVideo:
            self._read_image(source)

    def _frames_across_gaps(self, source: Source) -> Generator[Frame, None, None]:
        """A file is read once. A live source is connected to again whenever it is lost, and its times go on."""
        from utils.video.decoding import VideoError, video_frames

        count, seconds, seen_at = 0, 0.0, time.monotonic()  # up to the last frame
        is_live = is_lost = False
        pause = FIRST_PAUSE
        while not self._queue.stop.wait(pause if is_lost else 0):
            start_seconds, cause = 0.0, "it ended"
            try:
                for frame in video_frames(source, self._framing):
                    if is_lost:
                        start_seconds = seconds + self._record_gap(source, count, time.monotonic() - seen_at)
                    count += 1
                    seconds, seen_at = start_seconds + frame.seconds, time.monotonic()
                    is_live, is_lost = frame.live, False
                    yield replace(frame, seconds=seconds)
            except VideoError as error:
                if not is_live and (count or error.is_final or not self._is_worth_waiting_for(source)):
                    raise
                cause = error.cause
                if not count:
                    self._never_reached[source] = str(error)
            if (count and not is_live) or self._queue.stop.is_set():
                return

            if not is_lost:
                what = f"was lost after frame {count}" if count else "is down"
                warn(f"{source.name}: {what}: {cause}. Trying again until it is back.")
            if time.monotonic() - seen_at > self._give_up_seconds:
                raise FileError(source.name, f"has been lost for {self._give_up_seconds:g} s: {cause}. Check it.")
            pause = min(2 * pause, LONGEST_PAUSE) if is_lost else FIRST_PAUSE
            is_lost = True

    def _is_worth_waiting_for(self, source: Source) -> bool:
        """For a source that has never worked. If it is typed by hand and no other is live, it is more likely a slip."""
        self._hopeful.discard(source)
        return not source.is_finite and (source.is_waited_for or bool(self._hopeful))

    def _record_gap(self, source: Source, after_frame: int, seconds: float) -> float:
        self._hopeful.add(source)
        self._never_reached.pop(source, None)
        self._gaps[source].append({"source": source.name, "after_frame": after_frame, "seconds": round(seconds, 2)})
        log(f"{source.name}: is back, after a gap of {seconds:.1f} s at frame {after_frame}.")
        return seconds
