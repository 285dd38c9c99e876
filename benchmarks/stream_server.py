"""A stand-in for a network camera: it plays a clip over RTSP on loopback, from packets that are encoded already."""

import re
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import av

from utils.core.images import Pixels

RATE = 10  # frames a second, and frames from one key frame to the next
RTP_TICKS = 90_000  # in a second
# Each slice fits in one RTP packet, and each key frame repeats the headers, so a client can join there.
X264 = f"slice-max-size=1200:keyint={RATE}:min-keyint={RATE}:scenecut=0:repeat-headers=1"
SDP = b"v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
ANSWERS = {
    b"DESCRIBE": b"Content-Length: %d\r\n\r\n%s" % (len(SDP), SDP),
    b"SETUP": b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
}


def write_clip(path: Path, frames: Iterable[Pixels]) -> Path:
    """As MPEG-TS, whose packets hold the same units as RTP's."""
    with av.open(str(path), "w", "mpegts") as container:
        options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "26", "x264-params": X264}
        stream = container.add_stream("h264", RATE, options)
        stream.pix_fmt, stream.thread_count = "yuv420p", 1
        for number, frame in enumerate(frames):
            if not number:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode(None))
    return path


class ClipCamera:
    """The clip begins when the first client comes, and goes on by the clock, also while the camera is down."""

    def __init__(self, clip: Path, loops: bool = True) -> None:
        with av.open(str(clip)) as container:
            packets = [bytes(packet) for packet in container.demux(video=0) if packet.size]
        self._frames = [re.split(b"\0?\0\0\1", packet)[1:] for packet in packets]  # each one's units
        self._loops = loops
        self._began: float | None = None
        self.port = 0
        self.start()

    @property
    def url(self) -> str:
        return f"rtsp://127.0.0.1:{self.port}/live"

    def start(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self._stopped = self._listener.getsockname()[1], threading.Event()
        threading.Thread(target=self._accept, args=(self._listener, self._stopped), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, listener: socket.socket, stopped: threading.Event) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(listener.accept()[0], stopped), daemon=True).start()

    def _serve(self, connection: socket.socket, stopped: threading.Event) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), connection:
            while sequence := re.search(rb"CSeq: \d+", request := connection.recv(4096)):
                head = b"RTSP/1.0 200 OK\r\n%s\r\nSession: 1\r\n" % sequence[0]
                connection.sendall(head + ANSWERS.get(request.split()[0], b"\r\n"))
                if request.startswith(b"PLAY"):
                    for chunk in self._chunks(stopped):
                        connection.sendall(chunk)
                    return

    def _chunks(self, stopped: threading.Event) -> Iterator[bytes]:
        """Each frame at its time, from the next key frame on."""
        now = time.monotonic()
        self._began = began = self._began or now
        sequence = count()
        for number in count(-(-round((now - began) * RATE) // RATE) * RATE):
            is_over = number >= len(self._frames) and not self._loops
            if stopped.wait(None if is_over else began + number / RATE - time.monotonic()):
                return
            units, packets = self._frames[number % len(self._frames)], []
            stamp = (number * RTP_TICKS // RATE % 2**32).to_bytes(4, "big")
            for index, unit in enumerate(units, 1):
                kind = bytes([0x80, 96 | 0x80 * (index == len(units))])  # the top bit ends a frame
                packet = kind + (next(sequence) % 2**16).to_bytes(2, "big") + stamp + b"ssrc" + unit
                packets.append(b"$\0" + len(packet).to_bytes(2, "big") + packet)
            yield b"".join(packets)
