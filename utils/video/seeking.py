"""Single frames from anywhere in a video file."""

from contextlib import suppress
from fractions import Fraction

import av
from av.video.reformatter import VideoReformatter

from utils.core.images import Pixels
from utils.core.input_spec import InputSpec
from utils.video.decoding import (
    FIXES,
    VideoError,
    frame_rate_of,
    open_container,
    orientation_of,
    upright_pixels,
    video_stream,
)
from utils.video.sources import Source


def video_length(source: Source) -> tuple[float, Fraction]:
    """A video file's seconds, and its frames a second."""
    try:
        with open_container(source) as container:
            stream = video_stream(container, source)
            rate = frame_rate_of(stream)
            if stream.duration:
                return float(stream.duration * stream.time_base), rate
            if container.duration:
                return container.duration / av.time_base, rate
            return float(sum(1 for packet in container.demux(stream) if packet.size) / rate), rate
    except av.FFmpegError as error:
        raise VideoError(source, f"cannot be read ({error.strerror})", FIXES["video"]) from None


def frame_between(source: Source, start: float, end: float) -> Pixels:
    """One frame of these seconds of a video file: a key frame if there is one, which costs least to decode."""
    try:
        with open_container(source) as container:
            stream = video_stream(container, source)
            origin = float((stream.start_time or 0) * stream.time_base)
            # Some formats cannot seek, or land too late. Those are read from an earlier place.
            for seconds in (end - 0.001, start - 10, 0):
                with suppress(av.FFmpegError):
                    container.seek(int((origin + max(seconds, 0)) / stream.time_base), stream=stream)
                for count, av_frame in enumerate(container.decode(stream)):
                    at = count / frame_rate_of(stream) if av_frame.time is None else av_frame.time - origin
                    if at >= end and not count and seconds:
                        break
                    if at >= start - 0.001:
                        return upright_pixels(av_frame, orientation_of(av_frame), VideoReformatter(), InputSpec())
    except av.FFmpegError as error:
        raise VideoError(source, f"cannot be read at {start:.1f} s ({error.strerror})", FIXES["video"]) from None
    raise VideoError(source, f"has no frame at {start:.1f} s", FIXES["video"])
