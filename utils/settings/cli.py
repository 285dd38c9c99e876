"""Run a command: --json, messages and exit codes. Its stdout and stderr may be closed."""

import atexit
import ctypes
import errno
import gc
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from typing import Any

from utils.core.extras import TORCH_PACKAGES, not_installed
from utils.core.files import ROOT
from utils.core.logs import redacted
from utils.core.shell import python_command, relative_to_working_folder, shell_quote
from utils.devices.cpu import keep_freed_memory
from utils.errors import InputError, LookonceError
from utils.settings.parser import Parser

# What the system says of a path that is wrong. Any other of its errors is no fault of the input.
WRONG_PATH = (
    errno.ENOENT,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EINVAL,
)
STDIN, STDOUT, STDERR = 0, 1, 2
READER_IS_GONE = (errno.EPIPE, errno.EINVAL)  # Windows reports a closed pipe as the second


def run_command(parser: Parser, run: Callable[..., Mapping[str, Any]], argv: Sequence[str] | None) -> int:
    """Call `run` with the flags in `argv`, and return the exit code."""
    warnings.filterwarnings("ignore", module="PIL")  # we have our own limit of pixels, and pass over damaged EXIF
    keep_freed_memory()
    atexit.register(gc.freeze)  # else Python walks all of torch for garbage as it exits
    return exit_code_of(lambda: _run_and_print(run, parser.parse_flags(argv)))


def exit_code_of(work: Callable[[], None]) -> int:
    """A failure becomes one message. Under `| head` or `>&-`, the command ends quietly, with its own exit code."""
    _open_missing_streams()
    try:
        work()
    except (LookonceError, OSError) as error:
        failure = error if isinstance(error, LookonceError) else _explained(error)
        _print_error(redacted(f"Error: {failure}"))
        return failure.exit_code
    except ModuleNotFoundError as error:
        if error.name not in TORCH_PACKAGES:
            raise
        _print_error(f"Error: {not_installed('this command', error.name)}")
        return InputError.exit_code
    except KeyboardInterrupt:
        _print_error("Interrupted.")
        return 1
    finally:
        _flush_streams()
    return 0


def _run_and_print(run: Callable[..., Mapping[str, Any]], flags: dict[str, Any]) -> None:
    as_json = flags.pop("json", False)
    try:
        with _stdout_reserved() if as_json else nullcontext():
            result = run(**flags)
    except LookonceError as error:
        if as_json and error.result:
            print_result(json.dumps(error.result, indent=2))
        raise
    if as_json and result:  # under torchrun, only the first rank has one
        print_result(json.dumps(result, indent=2))


def _explained(error: OSError) -> LookonceError:
    cause = error.strerror or str(error) or type(error).__name__
    if error.filename is not None:
        cause = f"{error.filename}: {cause}"
        if error.errno in WRONG_PATH:
            return InputError(f"{cause}. Check the path and its permissions.")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return LookonceError(f"{cause}. Free some space where the results and the temporary files go, and run again.")
    return LookonceError(f"{cause}. The system reported this, so check its disks, connections and limits.")


def typed_as(command: str) -> str:
    """How this user starts a command, for the hints that say what to type next."""
    if __name__.startswith("lookonce."):  # the wheel puts every module under that name
        return f"lookonce {command}"
    script = relative_to_working_folder(ROOT / f"{command}.py")
    return f"{python_command()} {shell_quote(script)}"


def _flush_streams() -> None:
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
def _stdout_reserved() -> Iterator[None]:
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


def _print_error(text: str) -> None:
    with suppress(OSError):  # the exit code still tells
        print(text, file=sys.stderr)
