"""The socket, and uvicorn on it, with a time limit for slow clients."""

import asyncio
import ipaddress
import socket
import sys
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from utils.core.signals import stop_requests
from utils.errors import InputError
from utils.serving.gate import OTHER_PATH, TOKEN_VARIABLE
from utils.serving.metrics import Metrics
from utils.serving.refusals import Refusal

MAX_CONNECTIONS = 900  # under the usual limit of 1,024 open files


def bound_socket(host: str, port: int, has_token: bool) -> socket.socket:
    """It does not listen yet. It is bound before the model loads, so that a wrong address is refused at once."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host}: is no address. Use 127.0.0.1, or 0.0.0.0 with a token.") from None
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not has_token and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(f"--host {host}: other machines could reach it. Set {TOKEN_VARIABLE}, or give --token.")
    listener = socket.socket(family, kind, protocol)
    if sys.platform != "win32":  # where it would let two servers share the port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise InputError(f"{host}:{port}: cannot be listened on ({error.strerror}). Change --port or --host.") from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


def serve_until_stopped(
    app: ASGIApp,
    listener: socket.socket,
    timeout_seconds: float,
    metrics: Metrics,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """On Ctrl-C or SIGTERM, it takes no new connection, and finishes the requests that are under way."""

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or should_stop()

    protocol = type("Protocol", (TimedProtocol,), {"timeout_seconds": timeout_seconds, "metrics": metrics})
    config = uvicorn.Config(
        app,
        http=protocol,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_level="error",
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
    )
    with stop_requests():  # uvicorn raises the signal again once it is done, which would kill the process
        Server(config).run([listener])


class TimedProtocol(H11Protocol):
    """uvicorn itself waits for ever for a request's headers and body, and for a client to read its answer."""

    timeout_seconds: float
    metrics: Metrics
    _reading_timer: asyncio.TimerHandle | None = None
    _writing_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._time_the_request()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._time_the_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.conn.their_state is h11.SEND_BODY:  # the next request was sent without waiting for this answer
            self._time_the_request()

    def eof_received(self) -> None:
        if self.conn.their_state is h11.SEND_BODY:
            self._refuse(Refusal(400, "The body is cut off: it ends before its stated length. Send it again."))

    def pause_writing(self) -> None:
        super().pause_writing()
        self._writing_timer = self.loop.call_later(self.timeout_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing_timer:
            self._writing_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._reading_timer, self._writing_timer)):
            timer.cancel()

    def _time_the_request(self) -> None:
        is_incomplete = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        if is_incomplete and not self._reading_timer:
            message = f"The request took over {self.timeout_seconds:g} s to arrive. Send it faster, or raise --timeout."
            self._reading_timer = self.loop.call_later(self.timeout_seconds, self._refuse, Refusal(408, message))
        elif not is_incomplete and self._reading_timer:
            self._reading_timer.cancel()
            self._reading_timer = None

    def _refuse(self, refusal: Refusal) -> None:
        """And hang up. If an answer has begun, it only hangs up."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            response, reason = refusal.response(), HTTPStatus(refusal.status).phrase
            headers = [*response.raw_headers, (b"connection", b"close")]
            start = h11.Response(status_code=refusal.status, headers=headers, reason=reason)
            for event in (start, h11.Data(data=bytes(response.body)), h11.EndOfMessage()):
                self.transport.write(self.conn.send(event) or b"")
            self.metrics.requests.labels(OTHER_PATH, refusal.status).inc()
        if self.cycle:
            self.cycle.disconnected = True  # so that the app's own answer is not sent as well
        self.transport.close()
