"""Where the product's files are, and how any file is read or safely written."""

import os
from pathlib import Path

from utils.errors import InputError, LookonceError

ROOT = Path(__file__).resolve().parents[1]  # the checkout, or the installed package


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lookonce"


def typed_path(text: str) -> Path:
    """A path as a user wrote it. Unlike Path.expanduser, this does not raise on a slip such as '~data'."""
    return Path(os.path.expanduser(text))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def visible_files(folder: Path, recursive: bool = False) -> list[Path]:
    """A folder's files in a fixed order, without hidden ones and what archivers leave behind."""

    def refuse(error: OSError) -> None:
        if recursive:  # a listing that is not recursive may be only a look at where a file could be
            raise InputError(f"{error.filename}: cannot be listed ({error.strerror}). Check its permissions.")

    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if recursive
            and not name.startswith((".", "__MACOSX"))
            and os.path.realpath(os.path.join(parent, name)) not in visited  # a link back up would never end
        ]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)


def write_atomic(path: Path, content: bytes | str, sync: bool = True) -> None:
    """Write, sync, then rename: whatever happens, `path` holds either the old content or the new.

    Outputs that come by the thousand and can be made again skip the sync, which only guards against a power cut.
    """
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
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
    except OSError as error:
        raise LookonceError(
            f"{path}: cannot be written ({error.strerror}). Any earlier version of it is untouched. "
            "Check the folder's free space and permissions."
        ) from None
