"""Run a command: --json, messages and exit codes."""

import errno
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from utils.core.files import ROOT
from utils.core.logs import redacted
from utils.core.shell import python_command, relative_to_working_folder, shell_quote
from utils.devices.cpu import keep_freed_memory
from utils.errors import InputError, LookonceError
from utils.settings.console import closable_streams, print_error, print_result, stdout_reserved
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


def run_command(parser: Parser, run: Callable[..., Mapping[str, Any]], argv: Sequence[str] | None) -> int:
    """Call `run` with the flags in `argv`, and return the exit code."""
    warnings.filterwarnings("ignore", module="PIL")  # we have our own limit of pixels, and pass over damaged EXIF
    keep_freed_memory()
    with closable_streams():
        try:
            _run_and_print(run, parser.parse_flags(argv))
        except (LookonceError, OSError) as error:
            failure = error if isinstance(error, LookonceError) else _explained(error)
            print_error(redacted(f"Error: {failure}"))
            return failure.exit_code
        except KeyboardInterrupt:
            print_error("Interrupted.")
            return 1
    return 0


def _run_and_print(run: Callable[..., Mapping[str, Any]], flags: dict[str, Any]) -> None:
    as_json = flags.pop("json", False)
    try:
        with stdout_reserved() if as_json else nullcontext():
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
