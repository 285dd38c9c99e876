"""Fetch a file that the user has named."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from utils.core.logs import log, progress_bar
from utils.errors import InputError, LookonceError

CHUNK = 1 << 16
TIMEOUT = 20  # seconds without a byte


def download(url: str, path: Path, what: str, licence: str, sha256: str | None = None) -> None:
    """`path` appears only once it is whole. A download that was cut off goes on from where it stopped."""
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"{url}: is not an http or https URL. Put {what} at {path} yourself.")
    partial = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):  # the ranks of a run all ask at once
        if path.exists():
            return
        log(f"Downloading {what} (licence: {licence}) from {url} to {path}")
        try:
            _fetch(url, partial)
        except (OSError, HTTPException, ValueError) as error:
            raise LookonceError(
                f"{what} could not be downloaded ({getattr(error, 'reason', error)}). Run the command again to go on, "
                f"or fetch {url} some other way and save it as {path}"
            ) from None
        if sha256 and _digest(partial) != sha256.lower():
            partial.unlink()
            raise LookonceError(
                f"{url}: the download does not have the SHA-256 {sha256}, so it was deleted. Run the command again; "
                "if that happens again, the file on the server has changed."
            )
        partial.replace(path)


def _fetch(url: str, partial: Path) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    try:
        response = urlopen(Request(url, headers={"Range": f"bytes={start}-"} if start else {}), timeout=TIMEOUT)
    except HTTPError as error:
        if not (start and error.code == 416):  # what we hold is no part of the server's file
            raise
        partial.unlink()
        return _fetch(url, partial)
    if response.status != 206:  # the server sends it all
        start = 0
    total = None if response.length is None else start + response.length
    bar = progress_bar(desc=partial.stem, total=total, initial=start, unit="B", unit_scale=True)
    with response, bar, partial.open("ab" if start else "wb") as file:
        while chunk := response.read1(CHUNK):
            bar.update(file.write(chunk))
    if response.length:
        raise ConnectionError(f"the server hung up {response.length:,} bytes early")


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()
