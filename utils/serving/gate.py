"""What happens around every request: its sender is checked, its answer is counted, and its unread body is drained."""

import asyncio
import base64
import binascii
import ipaddress
import os
import re
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from utils.errors import InputError
from utils.serving.metrics import Metrics
from utils.serving.refusals import Refusal

TOKEN_VARIABLE = "LOOKONCE_TOKEN"
OPEN_PATHS = ("/", "/health")  # they tell nothing of the model
OTHER_PATH = "other"
DRAIN_SECONDS = 5


def access_token(given: str | None, variable: str = TOKEN_VARIABLE) -> str | None:
    """The flag's, else the variable's. A file that it was read from may have left a line break on it."""
    token = (given or os.environ.get(variable, "")).strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(
            f"the token ({variable}, or its flag) has a space or a character that is not ASCII. Change it."
        )
    return token or None


@dataclass
class Gate:
    app: ASGIApp
    token: str | None
    host: str
    paths: Collection[str]  # that the metrics tell apart
    metrics: Metrics
    origins: Collection[str] = ()  # of other sites whose pages may call it

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, began = Exchange(receive, send), time.perf_counter()
        try:
            refusal = self._refusal(scope)
            await (refusal.response() if refusal else self.app)(scope, exchange.receive, exchange.send)
        finally:
            if exchange.status and not exchange.was_abandoned:
                path = scope["path"] if scope["path"] in self.paths else OTHER_PATH
                self.metrics.requests.labels(path, exchange.status).inc()
                self.metrics.request_seconds.labels(path).observe(time.perf_counter() - began)

    def _refusal(self, scope: Scope) -> Refusal | None:
        """The token may also be the password of a basic login, which is all that Label Studio can send."""
        headers = Headers(scope=scope)
        if not self.token:
            reason = self._foreign_reason(headers.get("host"), headers.get("origin"))
            return Refusal(403, reason) if reason else None
        scheme, _, value = headers.get("authorization", "").partition(" ")
        given = value.strip().encode()
        if scheme.lower() == "basic":
            with suppress(binascii.Error):
                given = base64.b64decode(given).partition(b":")[2]
        if scope["path"] in OPEN_PATHS or secrets.compare_digest(given, self.token.encode()):
            return None
        fault = "wrong" if scheme else "missing"
        return Refusal(401, f"The token is {fault}. Send the server's own, as 'Authorization: Bearer TOKEN'.")

    def _foreign_reason(self, host: str | None, origin: str | None) -> str | None:
        """A server with no token trusts this machine's programs, but not the web pages that are open in its browser.

        Another site's page gives itself away by its Origin, or, if it has pointed its own name here, by the Host.
        """
        if host is not None and not self._is_this_machine(host):
            return f"The request is addressed to {host}, not to localhost. To allow that, set {TOKEN_VARIABLE}."
        if origin is not None and origin.lower() not in (f"http://{host}".lower(), *self.origins):
            fix = f"To allow that, name it in serve.py's --allow-origin, or set {TOKEN_VARIABLE}."
            return f"The request comes from a page at {origin}, not from this server's own. {fix}"
        return None

    def _is_this_machine(self, host: str) -> bool:
        """With any port, since a tunnel has its own."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", self.host.lower()) or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


class Exchange:
    """One request and its answer. A client that is cut off while it sends sees a broken pipe, and not why.

    So an early refusal is sent at once, and the rest of the body is read and thrown away for a while.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self.status = 0
        self.was_abandoned = False  # the connection ended before the answer began
        self._receive = receive
        self._send = send
        self._has_unread_body = True

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_unread_body = message.get("more_body", False)
        if message["type"] == "http.disconnect" and not self.status:
            self.was_abandoned = True
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
        if self.status < 400 or not self._has_unread_body:
            await self._send(message)
        elif message["type"] == "http.response.start":
            await self._send({**message, "headers": [*message["headers"], (b"connection", b"close")]})
        else:
            await self._send({**message, "more_body": True})
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._drain(), DRAIN_SECONDS)
            await self._send({"type": "http.response.body"})

    async def _drain(self) -> None:
        while self._has_unread_body:
            await self.receive()
