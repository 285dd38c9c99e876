"""Fetch images from the Label Studio that was named at the start. Nothing else in the server opens a URL."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, quote, urlsplit, urlunsplit

from utils.errors import InputError
from utils.serving.gate import access_token
from utils.serving.refusals import Refusal
from utils.settings.schema import ServeSettings

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"
DEFAULT_PORTS = {"http": 80, "https": 443}
CHUNK_BYTES = 1 << 16
SESSION_SECONDS = 60  # an access token lasts five minutes


@dataclass
class LabelStudio:
    url: SplitResult
    token: str | None = field(repr=False)
    max_bytes: int
    timeout_seconds: float
    _session: tuple[str, float] = field(default=("", 0.0), repr=False)  # an access token, and until when it is used

    @classmethod
    def of(cls, settings: ServeSettings) -> LabelStudio | None:
        if not settings.label_studio:
            return None
        if not _origin(settings.label_studio):
            raise InputError("--label-studio: expected an address with no login, such as http://localhost:8080")
        token = access_token(settings.label_studio_token, TOKEN_VARIABLE)
        url = urlsplit(settings.label_studio.rstrip("/"))
        return cls(url, token, round(settings.max_body_mb * 1e6), settings.timeout.seconds)

    def fetch(self, address: str) -> bytes:
        """`address` is a task's: a path on Label Studio, or a URL with its scheme, host and port."""
        own = f"{self.url.scheme}://{self.url.netloc}"
        whole = own + address if address.startswith("/") and not address.startswith("//") else address
        if _origin(whole) != _origin(own):
            raise Refusal(400, f"The image is not at {own}, and nothing else is fetched. Upload it to Label Studio.")
        target = urlunsplit(urlsplit(whole)._replace(scheme="", netloc="", fragment=""))
        return self._request("GET", quote(target, safe="%/:=&?~+!$,;'@()*", errors="replace"), self._authorization())

    def _authorization(self) -> dict[str, str]:
        """A legacy token is sent as it is. A personal access token, which has dots, buys one that lasts minutes."""
        if not self.token:
            return {}
        if "." not in self.token:
            return {"Authorization": f"Token {self.token}"}
        if time.monotonic() >= self._session[1]:
            body = json.dumps({"refresh": self.token})
            answer = self._request("POST", "/api/token/refresh", {"Content-Type": "application/json"}, body)
            try:
                self._session = json.loads(answer)["access"], time.monotonic() + SESSION_SECONDS
            except (ValueError, LookupError, TypeError):
                raise Refusal(502, "What answers is not Label Studio. Check --label-studio.") from None
        return {"Authorization": f"Bearer {self._session[0]}"}

    def _request(self, method: str, target: str, headers: dict[str, str], body: str | None = None) -> bytes:
        """http.client follows no redirect and uses no proxy, so the token goes nowhere else."""
        prefix = self.url.path  # of a Label Studio behind a proxy
        target = target if target.startswith(f"{prefix}/") else prefix + target
        kind = HTTPSConnection if self.url.scheme == "https" else HTTPConnection
        connection = kind(self.url.netloc, timeout=self.timeout_seconds)
        deadline = time.monotonic() + self.timeout_seconds
        try:
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            _check_status(response.status)
            content = bytearray()
            while chunk := response.read1(CHUNK_BYTES):
                content += chunk
                if len(content) > self.max_bytes:
                    raise Refusal(413, f"The image is over {self.max_bytes / 1e6:g} MB. Raise --max-body-mb.")
                if time.monotonic() > deadline:
                    raise TimeoutError
            return bytes(content)
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Refusal(502, f"Label Studio cannot be reached ({cause}). Check --label-studio.") from None
        finally:
            connection.close()


def _check_status(status: int) -> None:
    if status in (401, 403):
        raise Refusal(502, f"Label Studio refuses the token. Set {TOKEN_VARIABLE} to one from Account & Settings.")
    if 300 <= status < 400:
        raise Refusal(502, "Label Studio answers with a redirect, which is not followed. Upload the image to it.")
    if status != 200:
        raise Refusal(502, f"Label Studio answers {status} for the image. Check that the task shows it there.")


def _origin(url: str) -> tuple[str, str, int] | None:
    """None for anything but a plain HTTP address."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or "@" in parts.netloc:
            return None
        return parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme]
    except ValueError:
        return None
