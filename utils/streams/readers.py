"""Read sources on threads of their own: one for all the files, and one for each live source."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from utils.core.files import FileError
from utils.core.images import read_header, read_unchanged
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.streams.frames import Ended, Frame, FrameQueue
from utils.streams.sources import Source
from utils.streams.urls import fetch_image

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15  # seconds between attempts to reconnect


@dataclass
class Reader:
    framing: Framing
    vid_stride: int
    give_up_seconds: float | None
    queue: FrameQueue = field(default_factory=FrameQueue)
    gaps: list[dict[str, Any]] = field(default_factory=list)

    @contextmanager
    def reading(self, sources: Sequence[Source]) -> Iterator[FrameQueue]:
        """Each source puts its frames in the queue, and then one Ended."""
        groups = [[each] for each in sources if each.kind in ("stream", "camera")]
        groups.append([each for each in sources if each.kind in ("image", "video")])
        threads = [threading.Thread(target=self._read_all, args=(group,), daemon=True) for group in groups]
        for thread in threads:
            thread.start()
        try:
            yield self.queue
        finally:
            self.queue.close()
            deadline = time.monotonic() + 2  # one that waits for a silent server ends by itself later
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _read_all(self, sources: Sequence[Source]) -> None:
        for source in sources:
            try:
                self._read_image(source) if source.kind == "image" else self._read_video(source)
                self.queue.put(Ended(source))
            except FileError as error:  # one bad file must not cost the rest of a folder
                self.queue.put(Ended(source, str(error)))
            except Exception as error:
                self.queue.put(error)
            if self.queue.stop.is_set():
                return

    def _read_image(self, source: Source) -> None:
        if source.path:
            header = read_header(source.path)
            if header.cut_off:
                warn(f"{source.name}: is cut off, so its missing part is grey.")
            self._put(Frame(source, self.framing, header.size, partial(read_unchanged, source.path, header.size)))
        else:
            image = fetch_image(source.address)
            self._put(Frame(source, self.framing, (image.shape[1], image.shape[0]), lambda: image))

    def _put(self, frame: Frame) -> None:
        if not frame.live:
            frame.scaled  # noqa: B018 - made now, on this thread
        self.queue.put(frame)

    def _read_video(self, source: Source) -> None:
        from utils.streams.video import NotVideo, video_frames

        last: Frame | None = None
        last_seen, lost, pause = 0.0, False, FIRST_PAUSE
        while True:
            reason, number, seconds = "it ended", 0, 0.0  # the last two continue the count from before a gap
            try:
                with closing(video_frames(source, self.framing)) as frames:
                    for frame in frames:
                        if last and lost:
                            gap = time.monotonic() - last_seen
                            number, seconds, lost, pause = last.number or 0, last.seconds + gap, False, FIRST_PAUSE
                            self.gaps.append({"source": source.name, "after_frame": number, "seconds": round(gap, 2)})
                            log(f"{source.name}: is back, after a gap of {gap:.1f} s at frame {number}.")
                        last = replace(frame, number=number + (frame.number or 0), seconds=seconds + frame.seconds)
                        last_seen = time.monotonic()
                        if self.queue.stop.is_set():
                            return
                        if ((last.number or 0) - 1) % self.vid_stride == 0:
                            self._put(replace(last, rate=last.rate / self.vid_stride))
            except NotVideo:
                return self._read_image(source)
            except FileError as error:
                if not (last and last.live):  # a source that never worked is a mistake, not a gap
                    raise
                reason = error.reason.partition(". ")[0]
            if not (last and last.live):
                return
            if not lost:
                warn(f"{source.name}: was lost after frame {last.number}: {reason}. Reconnecting.")
            if self.give_up_seconds and time.monotonic() - last_seen > self.give_up_seconds:
                raise FileError(source.name, f"has been lost for {self.give_up_seconds:g} s: {reason}. Check it.")
            if self.queue.stop.wait(pause):
                return
            lost, pause = True, min(2 * pause, LONGEST_PAUSE)
