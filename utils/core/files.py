"""Where the product's files are, and how any file is read or safely written."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from utils.errors import InputError, LookonceError

# The checkout, or the installed package.
ROOT = next(folder for folder in Path(__file__).resolve().parents if (folder / "configs" / "default.yaml").is_file())
SAMPLES = ROOT / "data" / "images"
LITTER = (".", "__MACOSX")  # how the names of hidden files, and of what archivers leave behind, begin


class Place(NamedTuple):
    file: str
    line: int | None = None
    item: str = ""  # in JSON, which has no useful lines: "annotations[7]"

    def __str__(self) -> str:
        return self.file + (f":{self.line}" if self.line else "") + (f": {self.item}" if self.item else "")


class FileError(InputError):
    """A fault at a known place, which a reader can note before it goes on to the next row or file."""

    def __init__(self, place: Place | Path | str, reason: str) -> None:
        super().__init__(place, reason)
        self.place = place if isinstance(place, Place) else Place(str(place))
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


class OverLimit(FileError):
    """It ends the reading at once: the next file may cost as much."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lookonce"


def typed_path(text: str) -> Path:
    """A path as a user wrote it. Unlike Path.expanduser, this does not raise on a slip such as '~data'."""
    return Path(os.path.expanduser(text))


def read_bytes(path: Path | str, limit: int | None = None) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if limit and os.fstat(file.fileno()).st_size > limit:
                raise OverLimit(
                    path, f"is over {limit:,} bytes, too large for a file of its kind. Is it the right one?"
                )
            return file.read()
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror}). Check the path and its permissions.") from None


def read_text(path: Path | str, limit: int | None = None) -> str:
    """UTF-8 or UTF-16, with or without a BOM: what the JSON parser itself takes."""
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        place = Place(str(path), content.count(b"\n", 0, error.start) + 1)
        raise FileError(place, "is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def read_lines(path: Path | str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    return [(number, text) for number, line in enumerate(read_text(path).splitlines(), 1) if (text := line.strip())]


def file_digest(path: Path | str) -> str:
    """Its SHA-256. Empty if it cannot be read."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 18):
                digest.update(chunk)
    except OSError:
        return ""
    return digest.hexdigest()


def visible_files(folder: Path, recursive: bool = False) -> list[Path]:
    """A folder's files in a fixed order, without hidden ones and what archivers leave behind."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed ({error.strerror}). Check its permissions.")

    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if recursive
            and not name.startswith(LITTER)
            and os.path.realpath(os.path.join(parent, name)) not in visited  # a link back up would never end
        ]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


@contextmanager
def writing(path: Path, note: str = "") -> Iterator[None]:
    """Report a failure of the system as a failure to write `path`. A full disk's own error names no file."""
    try:
        yield
    except OSError as error:
        fix = "Check the folder's free space and permissions."
        raise LookonceError(f"{path}: cannot be written ({error.strerror}). {note}{fix}") from None


def write_atomic(path: Path, content: bytes | str, sync: bool = True) -> None:
    """Write, sync, then rename: whatever happens, `path` holds either the old content or the new.

    Outputs that come by the thousand and can be made again skip the sync, which only guards against a power cut.
    """
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with writing(path, "Any earlier version of it is untouched. "):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
