"""What is kept in the user's cache folder between runs. All of it can be made again."""

import hashlib
import io
import os
import shutil
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from utils.core.files import cache_folder, write_atomic
from utils.errors import LookonceError

VERSION = 1  # of every format here. It is part of each folder's name, so another version's files are never opened.
MAX_BYTES = {
    "labels": 1e9,
    "thumbnails": 5e8,
    "archives": 5e10,
    "embedded": 1e10,
    "features": 2e10,
    "frames": 5e10,
    "masks": 5e9,
}
IN_USE_SECONDS = 7 * 86_400  # a run may still be reading images from a folder that it opened this long ago


def stored_path(kind: str, *key: object) -> Path:
    return cache_folder() / f"{kind}-{VERSION}" / hashlib.sha256(ascii(key).encode()).hexdigest()[:24]


def stored_folder(kind: str, *key: object) -> Path:
    """A folder to be filled, with room made for it."""
    folder = stored_path(kind, *key)
    mark_used(folder)
    trim(kind)
    return folder


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Nothing if the file is absent or damaged: the zip format checks each array's CRC."""
    try:
        with open(path, "rb") as file, np.load(file) as arrays:
            found = dict(arrays)
    except (OSError, ValueError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile):
        return {}
    mark_used(path)
    return found


def save_arrays(kind: str, path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Where the cache cannot be written, the next run only takes longer."""
    if try_to_store(path, arrays):
        trim(kind)


def try_to_store(path: Path, arrays: Mapping[str, np.ndarray]) -> bool:
    """Whole or not at all, so runs may race."""
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    try:
        write_atomic(path, content.getvalue(), sync=False)
    except LookonceError:
        return False
    return True


def free_bytes() -> int:
    """On the disk where the cache folder is, or will be."""
    folder = cache_folder().absolute()
    nearest_existing = next(path for path in (folder, *folder.parents) if path.exists())
    return shutil.disk_usage(nearest_existing).free


def trim(kind: str) -> None:
    """Delete what was used longest ago, until the rest is within the bound. The newest always stays."""
    with suppress(OSError):  # another run may be trimming too
        entries = sorted(stored_path(kind).parent.glob("[!.]*"), key=os.path.getmtime, reverse=True)
        total = 0
        for entry in entries:
            total += sum(os.path.getsize(path) for path in (entry, *entry.rglob("*")))
            if total <= MAX_BYTES[kind] or entry == entries[0]:
                continue
            if entry.is_file():
                entry.unlink()
            elif entry.stat().st_mtime < time.time() - IN_USE_SECONDS:
                shutil.rmtree(entry)
