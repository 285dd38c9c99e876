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
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from utils.core.files import LITTER, FileError, OverLimit, file_digest
from utils.core.logs import log, progress_bar
from utils.datasets.labels.disk import file_stamp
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


def unpacked(archive: str) -> str:
    """The folder that holds this archive's files. For a path that is no archive, that path."""
    if not (archive.lower().endswith(ARCHIVE_SUFFIXES) and os.path.isfile(archive)):
        return archive
    small = os.path.getsize(archive) <= HASHED_BYTES
    folder = stored_path("archives", file_digest(archive) if small else (archive, file_stamp(archive)[0]))
    if not is_complete(folder):
        with filling(folder):
            if not is_complete(folder):  # another run may have been first
                fill(folder, [Path(archive)])
        trim("archives")
    mark_used(folder)
    return str(folder)


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """One process at a time."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            yield
    except OSError as error:
        raise LookonceError(
            f"{folder}: cannot be written ({error.strerror}). Free some space, set XDG_CACHE_HOME to another folder, "
            "or unpack the archive yourself."
        ) from None


def fill(folder: Path, archives: Sequence[Path]) -> None:
    """The folder appears only once it is complete."""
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
        for name, content in progress_bar(_members(archive, target), desc="Unpacking", unit=" files", delay=1):
            path = _inside(archive, target, name)
            if any(part.startswith(LITTER) for part in path.relative_to(target).parts):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                links[path] = _inside(archive, target, content)
            else:
                with content, path.open("wb") as file:
                    shutil.copyfileobj(content, file)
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


def _members(archive: Path, target: Path) -> Iterator[tuple[str, IO[bytes] | str]]:
    """Each file's name and its content. A link has the name of the file that it stands for."""
    free_bytes = shutil.disk_usage(target).free
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            total_bytes = 0
            for count, info in enumerate(tar, 1):
                total_bytes += info.size
                _check_size(archive, total_bytes, count, free_bytes)
                if info.islnk() or info.issym():
                    start = posixpath.dirname(info.name) if info.issym() else ""
                    yield info.name, posixpath.normpath(posixpath.join(start, info.linkname))
                elif info.isfile() and (content := tar.extractfile(info)):
                    yield info.name, content
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            infos = [info for info in zipped.infolist() if not info.filename.endswith(("/", "\\"))]
            # zipfile yields no more than is stated.
            _check_size(archive, sum(info.file_size for info in infos), len(infos), free_bytes)
            yield from ((_zip_name(info), zipped.open(info)) for info in infos)
    else:
        raise FileError(archive, "is not a whole zip or tar file. Download or export it again.")


def _check_size(archive: Path, total_bytes: int, file_count: int, free_bytes: int) -> None:
    limit = min(MAX_BYTES, max(MAX_RATIO * archive.stat().st_size, ANY_RATIO_BYTES))
    if total_bytes > limit or file_count > MAX_FILES:
        raise OverLimit(
            archive,
            f"unpacks to over {limit / 1e6:,.0f} MB or {MAX_FILES:,} files, the limit for an archive of its "
            "size. If you trust it, unpack it yourself and give --data the folder.",
        )
    if total_bytes > free_bytes:
        raise OSError(errno.ENOSPC, f"it needs {total_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB are free")


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so."""
    with suppress(UnicodeError):
        if not info.flag_bits & UTF8_FLAG:
            return info.filename.encode("cp437").decode()
    return info.filename


def _inside(archive: Path, target: Path, name: str) -> Path:
    """tarfile's filter cannot do this: zips need it too, and Debian 12's Python has no filter."""
    parts = parts_of(name)
    is_relative = bool(parts) and not re.match(r"/|\w:", parts[0])
    if not is_relative or ".." in parts or not target.joinpath(*parts).is_relative_to(target):
        raise FileError(archive, f"'{name}' would lie outside the folder that it is unpacked into. Pack it again.")
    return target.joinpath(*parts)
