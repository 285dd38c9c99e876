"""Videos, and loopback servers that stream them as cameras do."""

import base64
import re
import socket
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av
import cv2
import numpy as np
from helpers import SAMPLE

from utils.core.images import read_image

SCENE = cv2.resize(read_image(SAMPLE), (320, 240), interpolation=cv2.INTER_AREA)


def write_video(path, frames=12, rate=25, image=SCENE, codec="h264", rotation=0, mirrored=False, sound_seconds=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate)
        stream.height, stream.width = image.shape[:2]
        stream.pix_fmt = "yuv420p" if codec != "png" else "rgb24"
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if sound_seconds:
            sound = container.add_stream("pcm_s16le", 8000, layout="mono")
            for second in range(sound_seconds):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
                silence.sample_rate, silence.pts = 8000, 8000 * second
                container.mux(sound.encode(silence))
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, number, axis=1), "rgb24")))
        container.mux(stream.encode(None))
    return path


class Camera:
    """An endless stream behind a login, as multipart JPEG over HTTP or as H.264 over RTSP. It can be restarted."""

    def __init__(self, scheme, login, rate=50):
        self.scheme, self.rate, self.port = scheme, rate, 0
        self._key = base64.b64encode(login.encode())
        self.start()

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self._stopped = self._listener.getsockname()[1], threading.Event()
        threading.Thread(target=self._accept, args=(self._listener, self._stopped), daemon=True).start()

    def stop(self):
        self._stopped.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, listener, stopped):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(listener.accept()[0], stopped), daemon=True).start()

    def _serve(self, connection, stopped):
        with suppress(OSError), connection:
            while request := connection.recv(4096):
                chunks = (self._http if self.scheme == "http" else self._rtsp)(request)
                connection.sendall(next(chunks))
                for chunk in chunks:
                    if stopped.is_set():
                        return
                    connection.sendall(chunk)
                    time.sleep(1 / self.rate)

    def _http(self, request):
        if self._key not in request:
            yield b'HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm="a"\r\nContent-Length: 0\r\n\r\n'
            return
        yield b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
        jpeg = cv2.imencode(".jpg", SCENE[..., ::-1])[1].tobytes()
        while True:
            yield b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)

    def _rtsp(self, request):
        head = b"\r\nCSeq: %s\r\nSession: 1\r\n" % re.search(rb"CSeq: (\d+)", request)[1]
        if self._key not in request:
            yield b"RTSP/1.0 401 Unauthorized" + head + b'WWW-Authenticate: Basic realm="a"\r\n\r\n'
            return
        sdp = b"v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
        rest = {
            b"DESCRIBE": b"Content-Length: %d\r\n\r\n%s" % (len(sdp), sdp),
            b"SETUP": b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
        }
        yield b"RTSP/1.0 200 OK" + head + rest.get(request.split()[0], b"\r\n")
        if request.startswith(b"PLAY"):
            yield from self._rtp()

    def _rtp(self):
        codec = av.CodecContext.create("h264", "w")
        codec.width, codec.height, codec.pix_fmt, codec.time_base = 320, 240, "yuv420p", Fraction(1, self.rate)
        codec.options = {"preset": "ultrafast", "tune": "zerolatency", "x264-params": "slice-max-size=1200"}
        sequence = 0
        for number in range(10**6):
            frame, chunk = av.VideoFrame.from_ndarray(SCENE, "rgb24"), b""
            frame.pts = number
            units = re.split(b"\0?\0\0\1", b"".join(map(bytes, codec.encode(frame))))[1:]
            for index, unit in enumerate(units, 1):
                sequence += 1
                header = bytes([0x80, 96 | 0x80 * (index == len(units))]) + sequence.to_bytes(2, "big")
                packet = header + (number * 90_000 // self.rate).to_bytes(4, "big") + b"ssrc" + unit
                chunk += b"$\0" + len(packet).to_bytes(2, "big") + packet
            yield chunk
