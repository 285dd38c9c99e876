"""Encode MP4 files that browsers play, with PyAV."""

import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from utils.core.instances import Instances
from utils.errors import LookonceError
from utils.video.frames import Frame
from utils.video.outputs.stage import FrameStage

TIME_BASE = Fraction(1, 90_000)  # seconds in one unit of a time stamp
KEYFRAME_SECONDS = 2
FRAGMENTS = {
    "movflags": "frag_keyframe+empty_moov+default_base_moof",
    "frag_duration": "250000",  # microseconds: the most that a kill loses
    "flush_packets": "1",
}
BT601 = 6  # FFmpeg's number for this colour space


class VideoFile(FrameStage):
    """H.264, with each frame at its own time. It is written in fragments, so it plays even after a kill."""

    def __init__(self, path: Path, first: Frame) -> None:
        size, rate = first.size, first.rate
        self._path = path
        self._start_seconds = first.seconds
        self._last_stamp = -1
        self._whole_bytes = 0
        self._has_failed = False
        self._container = av.open(f"file:{path}", "w", "mp4", options=FRAGMENTS)
        self._stream = self._container.add_stream("h264", rate.limit_denominator(10_000), {"preset": "ultrafast"})
        self._stream.width, self._stream.height = (side + side % 2 for side in size)  # yuv420p has no odd sides
        self._stream.pix_fmt = "yuv420p"
        codec = self._stream.codec_context
        codec.time_base = TIME_BASE
        codec.gop_size = max(round(KEYFRAME_SECONDS * rate), 1)
        codec.thread_count = 1
        codec.colorspace = BT601  # the one that OpenCV converts to; with no tag, a player would guess by the size

    def process(self, frame: Frame, found: Instances) -> Instances:
        image = frame.drawn
        height, width = image.shape[:2]
        if height % 2 or width % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        yuv = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)
        self._last_stamp = max(round((frame.seconds - self._start_seconds) / TIME_BASE), self._last_stamp + 1)
        av_frame = av.VideoFrame.from_ndarray(yuv, "yuv420p")
        av_frame.pts = self._last_stamp
        av_frame.time_base = TIME_BASE
        self._encode(av_frame)
        return found

    def close(self, failed: bool) -> None:
        self._encode(None)

    def _encode(self, av_frame: "av.VideoFrame | None") -> None:
        """None flushes the encoder and ends the file."""
        if self._has_failed:
            return
        try:
            self._container.mux(self._stream.encode(av_frame))
            if av_frame is None:
                self._container.close()
                self._check_end()
        except (av.FFmpegError, OSError) as error:
            self._end_at_last_fragment()
            raise LookonceError(f"{self._path}: cannot be written ({error.strerror}). Check the free space.") from None
        with suppress(OSError):  # the file appears with the first packet
            self._whole_bytes = self._path.stat().st_size

    def _check_end(self) -> None:
        """FFmpeg reports no failure to write the last fragment. A whole file ends with an index box of 16 bytes."""
        with self._path.open("rb") as file:
            file.seek(-16, os.SEEK_END)
            if file.read()[4:8] != b"mfro":
                raise OSError(0, "its end is missing")

    def _end_at_last_fragment(self) -> None:
        """A player would stop with an error at a part of one."""
        self._has_failed = True
        with suppress(av.FFmpegError):
            self._container.close()
        with suppress(OSError):
            os.truncate(self._path, self._whole_bytes)
