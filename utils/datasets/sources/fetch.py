"""A data set's `download`: archives that are fetched and unpacked into the cache folder."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from utils.core.credentials import stand_in, typed_url
from utils.core.files import FileError, file_digest, write_atomic
from utils.core.logs import log
from utils.core.yaml_files import Node, read_yaml
from utils.datasets.labels.disk import YAML_SUFFIXES
from utils.datasets.sources.archives import fill, filling, is_complete
from utils.errors import InputError, LookonceError
from utils.storage.disk_cache import stored_path

Download = tuple[str, str | None]  # a URL, and any SHA-256 that its file must have
_as_cached = ContextVar("as_cached", default=False)


def is_url(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)https?://\S+", text.strip()))


def parse_downloads(node: Node) -> list[Download]:
    """A URL, a mapping of `url` and `sha256`, or a list of either."""
    downloads = []
    for item in node.one_or_many():
        keys = item.mapping(["url", "sha256"]) if isinstance(item.value, dict) else {"url": item}
        if "url" not in keys or not is_url(keys["url"].text()):
            raise item.error(
                "the data was not found, and 'download' is not a URL. A script there is never run: fetch the data "
                "yourself and set 'path' to its folder, or give the http(s) URL of a zip or tar."
            )
        checksum = keys["sha256"].text() if "sha256" in keys and not keys["sha256"].is_null else None
        if checksum and not re.fullmatch("[0-9a-fA-F]{64}", checksum):
            raise keys["sha256"].expected("a SHA-256 of 64 hexadecimal digits")
        downloads.append((keys["url"].text().strip(), checksum))
    return downloads


@contextmanager
def downloads_as_cached(enabled: bool) -> Iterator[None]:
    """A resumed run needs the data that it began with, whatever the server has by now."""
    token = _as_cached.set(enabled)
    try:
        yield
    finally:
        _as_cached.reset(token)


def fetched(downloads: Sequence[Download], what: str, licence: str) -> Path:
    """The one folder that all the archives are unpacked into. They are deleted after that."""
    folder = _folder_for(downloads)
    if is_complete(folder):
        _refresh(folder, downloads, what, licence)
    else:
        _download_into(folder, downloads, what, licence, is_held=False)
    return folder


def download_has_changed(file: Path) -> bool:
    """For a data YAML whose `download` is in the cache, this brings that up to date."""
    with suppress(InputError):  # reading the data reports it
        keys = read_yaml(file).mapping() if file.suffix.lower() in YAML_SUFFIXES else {}
        if "download" in keys and is_complete(folder := _folder_for(downloads := parse_downloads(keys["download"]))):
            return _refresh(folder, downloads, f"the data of {file.name}", stated_licence(keys))
    return False


def stated_licence(keys: dict[str, Node]) -> str:
    return next((keys[key].text() for key in ("licence", "license") if key in keys), "not stated")


def _folder_for(downloads: Sequence[Download]) -> Path:
    """The same for a URL and for its stand-in."""
    folder = stored_path("downloads", *((stand_in(url), checksum) for url, checksum in downloads))
    with suppress(OSError):  # a stored run's data may lie under the whole URL's name, and its link may have expired
        stored_path("downloads", *((typed_url(url), checksum) for url, checksum in downloads)).rename(folder)
    return folder


def _refresh(folder: Path, downloads: Sequence[Download], what: str, licence: str) -> bool:
    """Returns whether the data has changed. A hash pins it, and what cannot be asked for stays as it is."""
    urls = [None if checksum else typed_url(url) for url, checksum in downloads]
    if _as_cached.get() or not any(urls):
        return False
    from utils.storage.downloads import is_current  # late: it imports the HTTP and TLS libraries

    versions = _notes(folder).get("versions", [""] * len(urls))
    try:
        if all(is_current(url, version) for url, version in zip(urls, versions, strict=True) if url):
            return False
        return _download_into(folder, downloads, what, licence, is_held=True)
    except LookonceError as error:
        log(f"Using the cached copy of {what}: {error}")
        return False


def _download_into(folder: Path, downloads: Sequence[Download], what: str, licence: str, is_held: bool) -> bool:
    """Returns whether the folder has changed."""
    from utils.storage.downloads import download

    with filling(folder):
        if not is_held and is_complete(folder):  # another rank was first
            return True
        archives, versions = [], []
        for number, (url, checksum) in enumerate(downloads):
            if not (whole_url := typed_url(url)):
                raise InputError(
                    f"{url}: is not in this machine's cache, and its key is not stored. Give --data again."
                )
            archives.append(folder.with_name(f"{folder.name}-{number}-{_file_name(url)}"))
            versions.append(download(whole_url, archives[-1], what, licence, checksum, brief=is_held))
        digests = [checksum or file_digest(path) for path, (_, checksum) in zip(archives, downloads, strict=True)]
        is_new = not is_held or digests != _notes(folder).get("digests")
        try:
            if is_new:
                fill(folder, archives)
        except FileError as error:
            Path(error.place.file).unlink(missing_ok=True)  # such as a login page, which the next run must not find
            raise
        write_atomic(folder.with_suffix(".json"), json.dumps({"versions": versions, "digests": digests}))
        for archive in archives:
            archive.unlink(missing_ok=True)
    if is_held and is_new:
        log(f"The cached copy of {what} was replaced by the server's.")
    return is_new


def _notes(folder: Path) -> dict[str, list[str]]:
    """The `versions` and the `digests` of the archives that were unpacked there."""
    with suppress(OSError, ValueError):
        return dict(json.loads(folder.with_suffix(".json").read_bytes()))
    return {}


def _file_name(url: str) -> str:
    return re.sub(r"[^\w.-]", "_", stand_in(url).partition("#")[0].rstrip("/").rpartition("/")[2])[-80:]
