"""A data set's `download`: archives that are fetched and unpacked into the cache folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from utils.core.files import FileError
from utils.core.yaml_files import Node
from utils.labels.sources.archives import unpack_once
from utils.storage.disk_cache import stored_path


class Download(NamedTuple):
    url: str
    sha256: str | None = None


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
        downloads.append(Download(keys["url"].text().strip(), checksum))
    return downloads


def fetched(downloads: Sequence[Download], what: str, licence: str) -> Path:
    """The one folder that all the archives are unpacked into. They are deleted after that."""
    from utils.storage.downloads import download  # late: it imports the HTTP and TLS libraries

    folder = stored_path("downloads", *map(tuple, downloads))
    archives = [
        folder.with_name(f"{folder.name}-{number}-{_file_name(url)}") for number, (url, _) in enumerate(downloads)
    ]

    def fetch() -> list[Path]:
        for (url, checksum), archive in zip(downloads, archives, strict=True):
            download(url, archive, what, licence, checksum)
        return archives

    try:
        if unpack_once(folder, fetch):
            for archive in archives:
                archive.unlink(missing_ok=True)
    except FileError as error:
        Path(error.place.file).unlink(missing_ok=True)  # such as a login page, which the next run must not find
        raise
    return folder


def _file_name(url: str) -> str:
    return re.sub(r"[^\w.-]", "_", url.partition("?")[0].rstrip("/").rpartition("/")[2])[-80:]
