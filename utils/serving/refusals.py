"""How the server says no: a status, and JSON with one message."""

from starlette.responses import JSONResponse

EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> JSONResponse:
        # A file's name that is not UTF-8 could not be encoded.
        message = str(self).encode(errors="replace").decode()
        return JSONResponse({"detail": message}, self.status, EXTRA_HEADERS.get(self.status))
