"""Decode videos, streams and cameras with PyAV, and encode MP4 files that browsers play."""

import sys
from collections.abc import Generator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from utils.core.files import FileError
from utils.core.image_decoding import MAX_PIXELS
from utils.core.images import Pixels
from utils.core.logs import warn
from utils.core.tiling import Framing
from utils.devices.cpu import usable_cores
from utils.errors import LookonceError
from utils.streams.frames import Frame
from utils.streams.sources import Source
from utils.streams.urls import TIMEOUT, with_safe_login

CLOCK = Fraction(1, 90_000)  # of the time stamps that we write
BT601 = 6  # FFmpeg's number for it
MAX_DAMAGED = 300  # packets in a row
STILL_BRANDS = ("avif", "heic", "heix", "mif1")  # images in MP4's container
TIMED_FORMATS = ("matroska,webm", "flv")  # their headers state a duration, but no count of frames
TS_PACKET_BYTES = (188, 192, 204)
FIXES = {
    "camera": "Check its number and permissions.",
    "stream": "Check the address and the login.",
    "video": "Check the path, and that it is a whole video. If a player opens it, convert it to H.264 MP4.",
}


class NotVideo(Exception):
    """A URL with no telling name has turned out to be a still image."""


class Turn(NamedTuple):
    """What makes a stored frame upright, in this order."""

    swaps_sides: bool = False
    mirrors_x: bool = False
    mirrors_y: bool = False


def video_frames(source: Source, framing: Framing) -> Generator[Frame, None, None]:
    """One connection's frames. PyAV keeps FFmpeg's log off. Its errors' text has the URL, so is not used."""
    count = 0
    try:
        with _open(source) as container:
            if source.kind == "stream" and _is_still(container):
                raise NotVideo
            if not container.streams.video:
                raise FileError(source.name, "holds no video. Check that it is the right one.")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise FileError(source.name, "has a video codec that PyAV cannot decode. Convert it to H.264 MP4.")
            live = source.kind == "camera" or (source.kind == "stream" and not container.duration)
            stream.thread_type = "SLICE" if live else "AUTO"  # a thread for each frame would add delay
            stream.thread_count = max(usable_cores() // 4, 1)
            rate = stream.average_rate or stream.guessed_rate or Fraction(30)
            converter = VideoReformatter()  # one for all frames, since setting it up takes longer than using it
            first, seconds = None, -1 / float(rate)
            rotation, turn = None, Turn()
            for count, picture in enumerate(_decoded(container, stream, source, live), 1):
                first = picture.time if first is None else first
                stamp = picture.time - first if picture.time is not None else -1
                seconds = stamp if stamp > seconds else seconds + 1 / float(rate)
                if picture.rotation != rotation:
                    rotation, turn = picture.rotation, _display_turn(picture)
                size = (picture.height, picture.width) if turn.swaps_sides else (picture.width, picture.height)
                yield Frame(
                    source,
                    framing,
                    size,
                    partial(_upright, picture, turn, converter),
                    count,
                    max(seconds, 0),
                    rate,
                    live,
                )
    except av.FFmpegError as error:
        place = f" after frame {count}" if count else ""
        raise FileError(source.name, f"cannot be read{place} ({error.strerror}). {FIXES[source.kind]}") from None
    if not count:
        raise FileError(source.name, f"holds no frame that can be decoded. {FIXES[source.kind]}")


def _is_still(container: Any) -> bool:
    return container.format.name.endswith(("_pipe", "image2")) or container.metadata.get("major_brand") in STILL_BRANDS


def _open(source: Source) -> Any:
    if source.kind == "camera":
        if sys.platform == "win32" and not source.address.startswith("video="):
            raise FileError(source.name, 'under Windows a camera goes by its name. Use --source "video=Its Name".')
        driver = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
        device = f"/dev/video{source.address}" if driver == "v4l2" and source.address.isdecimal() else source.address
        return av.open(device, format=driver, options={"framerate": "30"} if driver == "avfoundation" else {})
    if source.path:
        return av.open(f"file:{source.address}", metadata_errors="ignore")
    # TCP, because lost UDP packets smear the picture. Left alone, FFmpeg would first study five seconds of it.
    options = {"rtsp_transport": "tcp", "analyzeduration": "1000000"} if source.kind == "stream" else {}
    options["max_pixels"] = str(MAX_PIXELS)  # it decodes a first picture to learn what the source is
    return av.open(with_safe_login(source.address), options=options, timeout=TIMEOUT, metadata_errors="ignore")


def _decoded(container: Any, stream: Any, source: Source, live: bool) -> Generator[Any, None, None]:
    """A damaged packet costs its own frames, not the rest."""
    damaged = in_a_row = packets = 0
    is_corrupt, end_seconds = False, 0.0
    # A stated duration is that of the longest stream, which may be the sound.
    is_timed = container.format.name in TIMED_FORMATS and bool(container.duration)
    for packet in container.demux() if is_timed else container.demux(stream):
        if packet.pts is not None:
            end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        if packet.size:
            packets += 1
        try:
            for picture in packet.decode():
                is_corrupt = is_corrupt or picture.is_corrupt
                yield picture
            in_a_row = 0
        except av.InvalidDataError:
            damaged, in_a_row = damaged + 1, in_a_row + 1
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
    elif is_corrupt or _ends_inside_a_packet(container):
        detail = f"{frames_read:,} frames were read."
    else:
        return
    warn(f"{source.name}: is damaged or cut off. {detail}")


def _ends_early(container: Any, stream: Any, end_seconds: float) -> bool:
    """The last frame may not say how long it lasts, so a little may be missing."""
    frame_seconds = 1 / float(stream.average_rate or stream.guessed_rate or 30)
    return bool(container.duration / av.time_base - end_seconds > max(2 * frame_seconds, 0.25))


def _ends_inside_a_packet(container: Any) -> bool:
    """MPEG-TS states no length, but all its packets have one size."""
    return (
        container.format.name == "mpegts"
        and container.size > 0
        and all(container.size % packet_bytes for packet_bytes in TS_PACKET_BYTES)
    )


def _display_turn(picture: Any) -> Turn:
    """Phones store their videos sideways, and front cameras mirrored. The display matrix says how."""
    try:
        matrix = picture.side_data.get("DISPLAYMATRIX")
    except ValueError:  # side data of a kind that is newer than PyAV, which then gives only the angle
        quarters = round(picture.rotation / 90) % 4
        return Turn(quarters in (1, 3), quarters in (2, 3), quarters in (1, 2))
    if matrix is None:
        return Turn()
    # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Turn(True, c < 0, b < 0)
    return Turn(False, a < 0, d < 0)


def _upright(picture: Any, turn: Turn, converter: VideoReformatter) -> Pixels:
    pixels = converter.reformat(picture, format="rgb24").to_ndarray()
    if turn.swaps_sides:
        pixels = pixels.swapaxes(0, 1)
    if turn.mirrors_x:
        pixels = pixels[:, ::-1]
    if turn.mirrors_y:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


class VideoFile:
    """H.264, with each frame at its own time. A live one is written in fragments, so it plays even after a kill."""

    def __init__(self, path: Path, first: Frame) -> None:
        self._path = path
        layout = "frag_keyframe+empty_moov+default_base_moof" if first.live else "faststart"
        self._container = av.open(f"file:{path}", "w", "mp4", options={"movflags": layout, "flush_packets": "1"})
        self._stream = self._container.add_stream("h264", first.rate.limit_denominator(10_000), {"preset": "ultrafast"})
        self._stream.width, self._stream.height = (side + side % 2 for side in first.size)  # yuv420p has no odd sides
        self._stream.pix_fmt = "yuv420p"
        codec = self._stream.codec_context
        codec.time_base, codec.gop_size, codec.thread_count = CLOCK, max(round(2 * first.rate), 1), 1
        codec.colorspace = BT601  # as OpenCV converts; untagged, a player would guess by the size
        self._start, self._last = first.seconds, -1

    def write(self, image: Pixels, seconds: float) -> None:
        if image.shape[0] % 2 or image.shape[1] % 2:
            image = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
        picture = av.VideoFrame.from_ndarray(
            np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8), "yuv420p"
        )
        picture.pts = self._last = max(round((seconds - self._start) / CLOCK), self._last + 1)
        picture.time_base = CLOCK
        self._encode(picture)

    def close(self) -> None:
        self._encode(None)

    def _encode(self, picture: "av.VideoFrame | None") -> None:
        try:
            self._container.mux(self._stream.encode(picture))
            if picture is None:
                self._container.close()
        except av.FFmpegError as error:
            raise LookonceError(f"{self._path}: cannot be written ({error.strerror}). Check the free space.") from None
