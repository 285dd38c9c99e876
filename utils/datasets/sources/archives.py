"""Unpack a zip or tar into the cache folder, once, and never outside it."""

import errno
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from filelock import FileLock

from utils.core.files import LITTER, FileError, OverLimit
from utils.core.logs import log, progress_bar
from utils.datasets.labels.disk import file_digest, file_stamp
from utils.datasets.labels.locate import parts_of
from utils.errors import LookonceError
from utils.storage.disk_cache import mark_used, stored_path, trim

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 500 * 10**9
MAX_FILES = 2_000_000
MAX_RATIO = 200  # of unpacked to packed size. Photos do not shrink, and labels shrink 5 to 50 times.
ANY_RATIO_BYTES = 200 * 10**6  # up to this unpacked size, any ratio is allowed
HASHED_BYTES = 100 * 10**6  # a larger archive is known by its size and times, not by its content
COUNT_FILE = ".files"
UTF8_FLAG = 0x800


class Member(NamedTuple):
    name: str
    open: Callable[[], IO[bytes] | None]
    link: str = ""  # the name of the member that it stands for


def is_archive(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES) and os.path.isfile(path)


def unpacked(archive: str) -> Path:
    """The folder that holds this archive's files."""
    small = os.path.getsize(archive) <= HASHED_BYTES
    folder = stored_path("archives", file_digest(archive) if small else (archive, file_stamp(archive)[0]))
    if unpack_once(folder, lambda: [Path(archive)]):
        trim("archives")
    return folder


def unpack_once(folder: Path, archives: Callable[[], Sequence[Path]], again: bool = False) -> bool:
    """Fill `folder` unless it is complete, and return whether that was needed. It appears only once it is complete."""
    try:
        if again or not is_complete(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f".{folder.name}.lock")):
                if again or not is_complete(folder):
                    _fill(folder, archives())
                    return True
    except OSError as error:
        raise LookonceError(
            f"{folder}: cannot be written ({error.strerror}). Free some space, set XDG_CACHE_HOME to another folder, "
            "or unpack the archive yourself."
        ) from None
    mark_used(folder)
    return False


def _fill(folder: Path, archives: Sequence[Path]) -> None:
    for stale in folder.parent.glob(f".{folder.name}-*"):  # a run may have been killed while unpacking
        shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
        target = Path(scratch, "files")
        target.mkdir()
        for archive in archives:
            log(f"Unpacking {archive} into {folder}")
            _unpack(archive, target)
        (target / COUNT_FILE).write_text(str(_count(target)))
        shutil.rmtree(folder, ignore_errors=True)
        target.rename(folder)


def _count(folder: Path) -> int:
    return sum(name != COUNT_FILE for _, _, names in os.walk(folder) for name in names)


def is_complete(folder: Path) -> bool:
    """Programs that clean caches may have deleted some of its files."""
    return (folder / COUNT_FILE).exists() and (folder / COUNT_FILE).read_text() == str(_count(folder))


def _unpack(archive: Path, target: Path) -> None:
    links = {}
    try:
        for member in progress_bar(_members(archive, target), desc="Unpacking", unit=" files", delay=1):
            path = _inside(archive, target, member.name)
            if any(part.startswith(LITTER) for part in path.relative_to(target).parts):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.link:
                links[path] = _inside(archive, target, member.link)
            elif source := member.open():
                with source, path.open("wb") as file:
                    shutil.copyfileobj(source, file)
        # No symbolic link is ever made, so no later member can be written through one.
        for path, original in links.items():
            if not original.is_file():
                raise FileError(archive, f"'{path.name}' is a link to no file in it. Pack the files themselves.")
            path.unlink(missing_ok=True)
            os.link(original, path)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise FileError(archive, "has a file and a folder of the same name. Pack it again.") from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EROFS, errno.EDQUOT):
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise FileError(archive, f"cannot be unpacked ({reason}). Download or export it again.") from None
    except RuntimeError:  # what zipfile raises for a password, and for a method that it lacks
        raise FileError(archive, "needs a password, or uses a rare compression. Unpack it yourself.") from None


def _members(archive: Path, target: Path) -> Iterator[Member]:
    budget = _Budget(archive, target)
    if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            infos = [info for info in zipped.infolist() if not info.filename.endswith(("/", "\\"))]
            budget.spend(sum(info.file_size for info in infos), len(infos))  # zipfile yields no more than is stated
            yield from (Member(_zip_name(info), partial(zipped.open, info)) for info in infos)
        return
    if not tarfile.is_tarfile(archive):
        raise FileError(archive, "is not a whole zip or tar file. Download or export it again.")
    with tarfile.open(archive) as tar:
        for info in tar:
            budget.spend(info.size, 1)
            if info.isfile():
                yield Member(info.name, partial(tar.extractfile, info))
            elif info.islnk() or info.issym():
                start = posixpath.dirname(info.name) if info.issym() else ""
                yield Member(info.name, lambda: None, posixpath.normpath(posixpath.join(start, info.linkname)))


class _Budget:
    def __init__(self, archive: Path, target: Path) -> None:
        self._archive = archive
        self._limit = min(MAX_BYTES, max(MAX_RATIO * archive.stat().st_size, ANY_RATIO_BYTES))
        self._free = shutil.disk_usage(target).free
        self._bytes = self._files = 0

    def spend(self, size: int, files: int) -> None:
        self._bytes += size
        self._files += files
        if self._bytes > self._limit or self._files > MAX_FILES:
            raise OverLimit(
                self._archive,
                f"unpacks to over {self._limit / 1e6:,.0f} MB or {MAX_FILES:,} files, the limit for an archive of its "
                "size. If you trust it, unpack it yourself and give --data the folder.",
            )
        if self._bytes > self._free:
            raise OSError(errno.ENOSPC, f"it needs {self._bytes / 1e9:.1f} GB, and {self._free / 1e9:.1f} GB are free")


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so."""
    with suppress(UnicodeError):
        if not info.flag_bits & UTF8_FLAG:
            return info.filename.encode("cp437").decode()
    return info.filename


def _inside(archive: Path, target: Path, name: str) -> Path:
    parts = parts_of(name)
    is_relative = bool(parts) and not re.match(r"/|\w:", parts[0])
    if not is_relative or ".." in parts or not target.joinpath(*parts).is_relative_to(target):
        raise FileError(archive, f"'{name}' would lie outside the folder that it is unpacked into. Pack it again.")
    return target.joinpath(*parts)
