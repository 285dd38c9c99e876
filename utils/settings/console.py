"""A command's stdout and stderr: either may be closed, and with --json stdout belongs to the result alone."""

import atexit
import ctypes
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

from utils.errors import LookonceError

STDIN, STDOUT, STDERR = 0, 1, 2
READER_IS_GONE = (errno.EPIPE, errno.EINVAL)  # Windows reports a closed pipe as the second


@contextmanager
def closable_streams() -> Iterator[None]:
    """Let a command end quietly, with its own exit code, under `| head` or `>&-`."""
    _open_missing_streams()
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                # Python flushes again as it exits. It would report the failure, and exit with 120.
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), stream.fileno())


def _open_missing_streams() -> None:
    """Otherwise the next file that is opened gets a stream's descriptor, and libraries print into that file."""
    for descriptor in (STDIN, STDOUT, STDERR):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # it gets the lowest free descriptor
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115 - it stays open


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send to stderr whatever Python code, C code or a child process prints to stdout."""
    sys.stdout.flush()
    real_stdout = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()  # a logger may have kept the stream from before
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)  # C has a buffer of its own
        os.dup2(real_stdout, STDOUT)
        os.close(real_stdout)
        atexit.register(os.dup2, STDERR, STDOUT)  # some libraries print as they are unloaded


def print_result(text: str) -> None:
    """A reader that has stopped reading is no failure. A full disk is."""
    try:
        print(text, flush=True)
    except OSError as error:
        if error.errno not in READER_IS_GONE:
            raise LookonceError(f"stdout cannot be written ({error.strerror}). Check where it is redirected.") from None


def print_error(text: str) -> None:
    with suppress(OSError):  # the exit code still tells
        print(text, file=sys.stderr)
