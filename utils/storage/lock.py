"""One training at a time in a run's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from utils.core.logs import warn
from utils.errors import InputError

LOCK = "LOCK"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. The file itself means nothing."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: another run is training in this folder. Wait for it, stop it, or use another --name."
        ) from None
    except (NotImplementedError, OSError) as error:  # some network file systems have no locks
        warn(f"{folder} cannot be locked ({error}). Take care not to start a second run in it.")
    try:
        yield
    finally:
        lock.release()
