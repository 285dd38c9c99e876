"""The command line that all commands share: flags made from the settings, --json, messages and exit codes."""

import argparse
import errno
import json
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields
from typing import Any, NoReturn, get_origin

from utils.config import DEFAULTS, READ_ONLY, SECTIONS, command_of, flag_name
from utils.console import closable_streams, print_error, print_result, stdout_reserved
from utils.devices.cpu import keep_freed_memory
from utils.errors import InputError, LookonceError, likely_meant
from utils.files import ROOT
from utils.logs import redacted
from utils.settings import RuntimeSettings, Settings
from utils.shell import python_command, relative_to_working_folder, shell_quote
from utils.yaml_files import BOOLEANS
from utils.yolov5_flags import SHARED_FLAGS, extra_flags, refused_flags

SHORT_FORMS = {"imgsz": ["--img", "--img-size"], "enable_fp16": ["--half"]}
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


class Parser(argparse.ArgumentParser):
    def __init__(self, kind: type[Settings] | None, description: str | None) -> None:
        super().__init__(
            description=description,
            argument_default=argparse.SUPPRESS,  # so that a flag left out does not override a --hyp file
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("--json", action="store_true", help="print the result to stdout as one JSON document")
        self._yolov5_flags: list[str] = []
        self._refused_flags: list[str] = []  # known only so that the refusal can say why
        if kind:
            self._add_settings(kind)

    def parse_flags(self, argv: Sequence[str] | None) -> dict[str, Any]:
        words = sys.argv[1:] if argv is None else argv
        flags = vars(self.parse_args([self._spelt_out(word) for word in words]))
        for action in self._actions:
            value = flags.get(action.dest)
            if action.const is True and isinstance(value, str):  # a flag that may stand alone: --resume false
                flags[action.dest] = BOOLEANS.get(value.lower(), value)
        return flags

    def _spelt_out(self, word: str) -> str:
        """A prefix stands only for one of YOLOv5's flags, so a new flag of ours can never break it."""
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or flag in self._option_string_actions:
            return word
        known = [name for name in self._yolov5_flags if name in self._option_string_actions]
        matches = [name for name in known if name.startswith(flag.replace("_", "-"))]
        matches = [flag.replace("_", "-")] if flag.replace("_", "-") in matches else matches
        if len(matches) > 1 and len(flag) > 2:
            raise InputError(f"{flag} may be {' or '.join(matches)}. Write more of it.")
        return matches[0] + equals + value if len(matches) == 1 else word

    def _add_settings(self, kind: type[Settings]) -> None:
        types = {field.name: field.type for field in fields(kind)}
        for key, default, comment in documented_defaults(kind):
            options: dict[str, Any] = {"metavar": "X", "help": f"{comment} (default: {default})"}
            if types[key] is bool:
                options = {"nargs": "?", "const": True, "metavar": "false", "help": comment}
            elif get_origin(types[key]) is tuple:
                options["nargs"] = "+"
            elif key == "tile":
                options |= {"nargs": "?", "const": "auto"}
            self.add_argument(flag_name(key), *SHORT_FORMS.get(key, []), dest=key, **options)
        self.add_argument("--hyp", nargs="+", action="extend", metavar="FILE", help="settings files; later ones win")
        command = command_of(kind)
        read_only = READ_ONLY if issubclass(kind, RuntimeSettings) else ()
        for key in read_only:
            self.add_argument(flag_name(key), help=argparse.SUPPRESS)
        for key in extra_flags(command):
            self.add_argument(flag_name(key), nargs="?", const=True, help=argparse.SUPPRESS)
        self._refused_flags = [flag_name(key) for key in (*read_only, *refused_flags(command))]
        # Of the commands that YOLOv5 lacks, check takes the flags that it shares with train.
        keys = [*SHARED_FLAGS.get(command, SHARED_FLAGS["train"]).split(), *extra_flags(command)]
        self._yolov5_flags = [flag_name(key) for key in keys]

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[^ =]+)", message)
        if unknown:
            accepted = [flag for flag in self._option_string_actions if flag not in self._refused_flags]
            meant = likely_meant(unknown[1], accepted)
            advice = f"Did you mean '{meant}'?" if meant else "See --help."
            raise InputError(f"unknown flag {unknown[1]}. {advice}")
        raise InputError(f"{message}. See --help.")


def documented_defaults(kind: type[Settings]) -> list[tuple[str, str, str]]:
    """(key, default, comment) for each of a command's settings, as written in default.yaml."""
    parts = re.split(r"^(\w+):\n", DEFAULTS.read_text(encoding="utf-8"), flags=re.MULTILINE)
    sections = [name for other, name in SECTIONS.items() if issubclass(kind, other)]
    text = "".join(parts[parts.index(name) + 1] for name in reversed(sections)) or parts[0]
    return re.findall(r"^ *(\w+): (.+?) +# (.+)$", text, flags=re.MULTILINE)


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
    if __name__.count(".") > 1:  # installed, this module lies one package deeper
        return f"lookonce {command}"
    script = relative_to_working_folder(ROOT / f"{command}.py")
    return f"{python_command()} {shell_quote(script)}"
