"""Decode videos, streams and cameras with PyAV."""

import sys
import time
from collections.abc import Generator
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from utils.core.files import FileError
from utils.core.image_decoding import MAX_PIXELS, turn_upright, upright_size
from utils.core.images import Pixels
from utils.core.input_spec import InputSpec
from utils.core.logs import warn
from utils.core.tiling import Framing
from utils.devices.cpu import usable_cores
from utils.video.frames import Frame
from utils.video.sources import Source
from utils.video.urls import TIMEOUT, with_safe_login

MAX_DAMAGED = 300  # packets in a row
STILL_BRANDS = ("avif", "heic", "heix", "mif1")  # images in MP4's container
TIMED_FORMATS = ("matroska,webm", "flv")  # their headers state a duration, but no count of frames
UNSTAMPED_FORMATS = ("mpjpeg", "mjpeg", "h264", "hevc")  # FFmpeg makes up their time stamps, at 25 frames a second
# EXIF's orientations, by whether x and whether y must be mirrored. A sideways frame first has its sides swapped.
LEVEL = {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}
SIDEWAYS = {(False, False): 5, (True, False): 6, (True, True): 7, (False, True): 8}
FIXES = {
    "camera": "Check its number and permissions.",
    "stream": "Check the address and the login.",
    "video": "Check the path, and that it is a whole video. If a player opens it, convert it to H.264 MP4.",
}


class VideoError(FileError):
    def __init__(self, source: Source, cause: str, fix: str, is_final: bool = False) -> None:
        super().__init__(source.name, f"{cause}. {fix}")
        self.cause = cause
        self.is_final = is_final  # a wrong login is not tried again, since cameras then lock the account


class NotVideo(Exception):
    """A URL whose name has no known suffix has turned out to be a still image."""


def video_frames(source: Source, framing: Framing) -> Generator[Frame, None, None]:
    """The frames of one connection, numbered from 1."""
    count = 0
    try:
        with open_container(source) as container:
            for frame in _frames(container, source, framing):
                count += 1
                yield frame
    except av.FFmpegError as error:
        # Only its strerror is used: its full text has the URL, which may hold a password.
        place = f" after frame {count}" if count else ""
        is_final = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
        raise VideoError(source, f"cannot be read{place} ({error.strerror})", FIXES[source.kind], is_final) from None
    if not count:
        raise VideoError(source, "holds no frame that can be decoded", FIXES[source.kind])


def _frames(container: Any, source: Source, framing: Framing) -> Generator[Frame, None, None]:
    stream = video_stream(container, source)
    live = source.kind == "camera" or (source.kind == "stream" and not container.duration)
    stream.thread_type = "SLICE" if live else "AUTO"  # a thread for each frame would add delay
    stream.thread_count = max(usable_cores() // 4, 1)
    rate = frame_rate_of(stream)
    frame_seconds = 1 / float(rate)
    converter = VideoReformatter()  # one for all frames, since setting it up takes longer than using it
    goes_by_arrival = live and container.format.name in UNSTAMPED_FORMATS
    first_time, seconds = None, -frame_seconds
    rotation, orientation = None, 1
    for number, av_frame in enumerate(_decoded(container, stream, source, live), 1):
        stamp = time.perf_counter() if goes_by_arrival else av_frame.time
        if first_time is None:
            first_time = stamp
        if stamp is not None and stamp - first_time > seconds:
            seconds = stamp - first_time
        else:  # its time stamp is missing or goes backwards
            seconds += frame_seconds
        if av_frame.rotation != rotation:
            rotation, orientation = av_frame.rotation, orientation_of(av_frame)
        size = upright_size((av_frame.width, av_frame.height), orientation)
        decode = partial(upright_pixels, av_frame, orientation, converter, framing.input_spec)
        yield Frame(source, framing, size, decode, number, max(seconds, 0), rate, live)


def video_stream(container: Any, source: Source) -> Any:
    if source.kind == "stream" and _is_still(container):
        raise NotVideo
    if not container.streams.video:
        raise VideoError(source, "holds no video", "Check that it is the right one.")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise VideoError(source, "has a video codec that PyAV cannot decode", "Convert it to H.264 MP4.")
    return stream


def frame_rate_of(stream: Any) -> Fraction:
    return Fraction(stream.average_rate or stream.guessed_rate or 30)


def _is_still(container: Any) -> bool:
    return container.format.name.endswith(("_pipe", "image2")) or container.metadata.get("major_brand") in STILL_BRANDS


def open_container(source: Source) -> Any:
    if source.kind == "camera":
        if sys.platform == "win32" and not source.address.startswith("video="):
            raise VideoError(source, "under Windows a camera goes by its name", 'Use --source "video=Its Name".')
        driver = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
        device = f"/dev/video{source.address}" if driver == "v4l2" and source.address.isdecimal() else source.address
        return av.open(device, format=driver, options={"framerate": "30"} if driver == "avfoundation" else {})
    if source.path:
        return av.open(f"file:{source.address}", metadata_errors="ignore")
    # TCP, because lost UDP packets smear the image. By default, FFmpeg would first analyse five seconds of a stream.
    options = {"rtsp_transport": "tcp", "analyzeduration": "1000000"} if source.kind == "stream" else {}
    options["max_pixels"] = str(MAX_PIXELS)  # FFmpeg decodes one frame to learn what the source is
    return av.open(with_safe_login(source.address), options=options, timeout=TIMEOUT, metadata_errors="ignore")


def _decoded(container: Any, stream: Any, source: Source, live: bool) -> Generator[Any, None, None]:
    """PyAV's frames. A damaged packet is skipped, and a damaged file gets one warning at its end."""
    damaged = in_a_row = packets = 0
    is_corrupt, end_seconds = False, 0.0
    # A stated duration is that of the longest stream, which may be the sound.
    is_timed = container.format.name in TIMED_FORMATS and bool(container.duration)
    demuxed = container.demux() if is_timed else container.demux(stream)
    for packet in demuxed:
        if packet.pts is not None:
            end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        if packet.size:
            packets += 1
        try:
            for av_frame in packet.decode():
                is_corrupt = is_corrupt or av_frame.is_corrupt
                yield av_frame
            in_a_row = 0
        except av.InvalidDataError:
            damaged += 1
            in_a_row += 1
            if in_a_row > MAX_DAMAGED:
                raise
        is_corrupt = is_corrupt or packet.is_corrupt
    if live:
        return

    frames_read = packets - damaged
    if is_timed and _ends_early(container, stream, end_seconds):
        seconds = container.duration / av.time_base
        detail = f"Of {seconds:,.1f} s, {end_seconds:,.1f} s were read: {frames_read:,} frames."
    elif damaged or packets < stream.frames * 0.98:
        detail = f"Of {max(stream.frames, packets):,} frames, {frames_read:,} were read."
    elif is_corrupt:
        detail = f"{frames_read:,} frames were read."
    else:
        return
    warn(f"{source.name}: is damaged or cut off. {detail}")


def _ends_early(container: Any, stream: Any, end_seconds: float) -> bool:
    """The last frame may not say how long it lasts, so a little may be missing."""
    frame_seconds = 1 / float(frame_rate_of(stream))
    return bool(container.duration / av.time_base - end_seconds > max(2 * frame_seconds, 0.25))


def orientation_of(av_frame: Any) -> int:
    """Phones store videos sideways, and front cameras mirrored. A frame's display matrix says how to undo that."""
    try:
        matrix = av_frame.side_data.get("DISPLAYMATRIX")
    except ValueError:  # side data of a kind that is newer than PyAV, which then gives only the angle
        return {90: 8, 180: 3, 270: 6}.get(90 * round(av_frame.rotation / 90) % 360, 1)
    if matrix is None:
        return 1
    # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return SIDEWAYS[c < 0, b < 0]
    return LEVEL[a < 0, d < 0]


def upright_pixels(av_frame: Any, orientation: int, converter: VideoReformatter, spec: InputSpec) -> Pixels:
    if av_frame.format.name.startswith("gray16"):  # a thermal or an industrial camera's
        return turn_upright(spec.pixels(av_frame.to_ndarray()), orientation)
    rgb = converter.reformat(av_frame, format="rgb24").to_ndarray()
    return np.ascontiguousarray(turn_upright(rgb, orientation))
