"""How the server says no: a status, JSON with one message, and a line in its log."""

import time

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from utils.core.files import OverLimit
from utils.core.logs import log
from utils.errors import InputError, LookonceError

EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
LOGGED_LENGTH = 400
# So that no client fills the log: a line is not repeated for this long, and there are at most so many in that time.
REPEAT_SECONDS, MOST_LINES = 60, 1000

_logged_at: dict[str, float] = {}  # by line


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @classmethod
    def of(cls, error: "Refusal | LookonceError") -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if isinstance(error, InputError):
            return cls(413 if isinstance(error, OverLimit) else 400, str(error))
        log_once(f"The model has failed: {error}")
        return cls(500, "The model has failed. The server's log says why.")

    def response(self) -> JSONResponse:
        """It is logged too, since Label Studio shows its user only the status."""
        message = str(self).encode(errors="replace").decode()  # a file's name may not be UTF-8
        log_once(f"Refused with {self.status}: {message}")
        return JSONResponse({"detail": message}, self.status, EXTRA_HEADERS.get(self.status))


def add_refusals(app: FastAPI) -> None:
    for kind in (Refusal, LookonceError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal | LookonceError):
        return Refusal.of(error).response()
    if isinstance(error, HTTPException):  # a path or a method that there is no route for
        log_once(f"Refused with {error.status_code}: there is no route for {request.method} {request.scope['path']}")
        return await http_exception_handler(request, error)
    return Response(status_code=400)  # the client has left


def log_once(text: str) -> None:
    """As one short line, since it may hold a request's own text."""
    line = "".join(character if character.isprintable() else " " for character in text[:LOGGED_LENGTH])
    now = time.monotonic()
    for old in [old for old, logged in _logged_at.items() if now - logged > REPEAT_SECONDS]:
        del _logged_at[old]
    if line not in _logged_at and len(_logged_at) < MOST_LINES:
        _logged_at[line] = now
        log(line)
