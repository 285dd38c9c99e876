"""Fetch a file over HTTP, and ask whether it has changed."""

import threading
from base64 import b64encode
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, unquote
from urllib.request import Request, urlopen

from filelock import FileLock

from utils.core.credentials import split_login
from utils.core.files import file_digest
from utils.core.logs import log, progress_bar, redacted
from utils.errors import InputError, LookonceError

CHUNK = 1 << 16
TIMEOUT = 20  # seconds without a byte
BRIEF_SECONDS = 5  # for a first answer, where the work can go on without the file
SETTLED_SECONDS = 2  # Last-Modified counts whole seconds, so a newer file can change and keep it
NETWORK_ERRORS = (OSError, HTTPException, ValueError)


def download(
    url: str,
    path: Path,
    what: str,
    licence: str,
    sha256: str | None = None,
    opens: Callable[[Path], bool] = Path.is_file,
    brief: bool = False,
) -> str:
    """`path` appears only once it is whole and `opens`. A download that was cut off goes on from where it stopped.

    Returns the file's version, for `is_current`.
    """
    shown = redacted(url)
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"{shown}: is not an http or https URL. Put {what} at {path} yourself.")
    partial = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):  # the ranks of a run all ask at once
        if opens(path) and (not sha256 or file_digest(path) == sha256.lower()):
            return ""
        log(f"Downloading {what} (licence: {licence}) from {shown} to {path}")
        by_hand = f"fetch {shown} some other way and save it as {path}"
        try:
            version = _fetch(url, partial, BRIEF_SECONDS if brief else TIMEOUT)
        except NETWORK_ERRORS as error:
            raise LookonceError(
                f"{what} could not be downloaded ({_reason(error)}). Run the command again to go on, or {by_hand}"
            ) from None
        if sha256 and file_digest(partial) != sha256.lower():
            partial.unlink()
            raise LookonceError(
                f"{shown}: the download does not have the SHA-256 {sha256}, so it was deleted. Run the command again; "
                "if that happens again, the file on the server has changed."
            )
        if not opens(partial):
            partial.unlink()
            raise LookonceError(
                f"{what} could not be downloaded (what came does not open, and may be a proxy's or a login page). "
                f"Check the network's login, or {by_hand}"
            )
        partial.replace(path)
        return version


def is_current(url: str, version: str) -> bool:
    """Whether the server still has this version. An empty one never is. It fails within seconds if nothing answers."""
    try:
        with _opened(url, {"If-None-Match": version} if version.endswith('"') else {}, BRIEF_SECONDS) as response:
            return bool(version) and _version(response) == version
    except NETWORK_ERRORS as error:
        if isinstance(error, HTTPError) and error.code == 304:
            return True
        raise LookonceError(f"{redacted(url)} could not be checked ({_reason(error)}).") from None


def is_reachable(url: str) -> bool:
    try:
        _opened(url, {}, BRIEF_SECONDS).close()
    except NETWORK_ERRORS as error:
        return isinstance(error, HTTPError)
    return True


def _fetch(url: str, partial: Path, seconds: float) -> str:
    start = partial.stat().st_size if partial.exists() else 0
    try:
        response = _opened(url, {"Range": f"bytes={start}-"} if start else {}, seconds)
    except HTTPError as error:
        if not (start and error.code == 416):  # what we hold is no part of the server's file
            raise
        partial.unlink()
        return _fetch(url, partial, seconds)
    version, note = _version(response), partial.with_name(f".{partial.name}.version")
    if response.status != 206:  # the server sends it all
        start = 0
    elif start and (note.read_text() if note.exists() else "") != version:  # it is the rest of another file
        response.close()
        partial.unlink()
        return _fetch(url, partial, seconds)
    note.write_text(version)
    total = None if response.length is None else start + response.length
    bar = progress_bar(desc=partial.stem, total=total, initial=start, unit="B", unit_scale=True)
    with response, bar, partial.open("ab" if start else "wb") as file:
        while chunk := response.read1(CHUNK):
            bar.update(file.write(chunk))
    if response.length:
        raise ConnectionError(f"the server hung up {response.length:,} bytes early")
    note.unlink()
    return version


def _opened(url: str, headers: Mapping[str, str], seconds: float) -> HTTPResponse:
    """In a thread, since urlopen's own timeout leaves out the name's lookup, and starts again for each address."""
    bare, login = split_login(url)
    request = Request(quote(bare, safe="%/:=&?~#+!$,;'@()*[]"), headers=dict(headers))
    if login:
        user, _, password = unquote(login).partition(":")
        request.add_unredirected_header("Authorization", f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}")
    answer: Future[HTTPResponse] = Future()

    def ask() -> None:
        try:
            answer.set_result(urlopen(request, timeout=TIMEOUT))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    if not wait([answer], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return answer.result()


def _version(response: HTTPResponse) -> str:
    """Text that changes whenever the file does. It is empty if the server gives none."""
    headers = response.headers
    if headers["ETag"]:
        return headers["ETag"]
    with suppress(TypeError, ValueError):
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(headers["Last-Modified"])
        length = headers.get("Content-Range", "").partition("/")[2] or headers["Content-Length"]
        if age.total_seconds() >= SETTLED_SECONDS:
            return f"{headers['Last-Modified']}, {length} bytes"
    return ""


def _reason(error: Exception) -> object:
    """The text of an error about a malformed URL repeats a part of it."""
    return getattr(error, "reason", error) if isinstance(error, OSError) else type(error).__name__
