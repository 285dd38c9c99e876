"""The command line that all commands share: flags made from the settings, --json, messages and exit codes."""

import argparse
import json
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn, get_origin

from utils.config import DEFAULTS, READ_ONLY, SECTIONS, command_of, flag_name
from utils.devices.cpu import keep_freed_memory
from utils.errors import InputError, LookonceError, suggest
from utils.files import ROOT
from utils.logs import redacted
from utils.settings import RuntimeSettings, Settings
from utils.shell import python_command, relative_to_working_folder, shell_quote
from utils.yolov5_flags import SHARED_FLAGS, extra_flags

SHORT_FORMS = {"imgsz": ["--img", "--img-size"], "enable_fp16": ["--half"]}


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
        if kind:
            self._add_settings(kind)

    def parse_flags(self, argv: Sequence[str] | None) -> dict[str, Any]:
        return vars(self.parse_args([self._spelt_out(word) for word in (sys.argv[1:] if argv is None else argv)]))

    def _spelt_out(self, word: str) -> str:
        """A prefix stands only for one of YOLOv5's flags, so a new flag of ours can never break it."""
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or flag in self._option_string_actions:
            return word
        matches = [each for each in self._yolov5_flags if each.startswith(flag.replace("_", "-"))]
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
        for key in READ_ONLY if issubclass(kind, RuntimeSettings) else ():  # so that the refusal can say why
            self.add_argument(flag_name(key), help=argparse.SUPPRESS)
        command = command_of(kind)
        for key in extra_flags(command):
            self.add_argument(flag_name(key), nargs="?", const=True, help=argparse.SUPPRESS)
        # Of the commands that YOLOv5 lacks, check takes the flags that it shares with train.
        keys = [*SHARED_FLAGS.get(command, SHARED_FLAGS["train"]).split(), *extra_flags(command)]
        self._yolov5_flags = [flag_name(key) for key in keys]
        self.add_argument("--hyp", nargs="+", action="extend", metavar="FILE", help="settings files; later ones win")

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[^ =]+)", message)
        if unknown:
            raise InputError(f"unknown flag {unknown[1]}. {suggest(unknown[1], self._option_string_actions)}")
        raise InputError(f"{message}. See --help.")


def documented_defaults(kind: type[Settings]) -> list[tuple[str, str, str]]:
    """(key, default, comment) for each of a command's settings, as written in default.yaml."""
    parts = re.split(r"^(\w+):\n", DEFAULTS.read_text(encoding="utf-8"), flags=re.MULTILINE)
    sections = [name for other, name in SECTIONS.items() if issubclass(kind, other)]
    text = "".join(parts[parts.index(name) + 1] for name in reversed(sections)) or parts[0]
    return re.findall(r"^ *(\w+): (.+?) +# (.+)$", text, flags=re.MULTILINE)


def run_command(parser: Parser, run: Callable[..., Mapping[str, Any]], argv: Sequence[str] | None) -> int:
    """Call `run` with the flags in `argv`, and return the exit code."""
    as_json = False
    warnings.filterwarnings("ignore", module="PIL")  # we have our own limit of pixels, and pass over damaged EXIF
    keep_freed_memory()
    try:
        flags = parser.parse_flags(argv)
        as_json = flags.pop("json", False)
        result = run(**flags)
    except LookonceError as error:
        print(redacted(f"Error: {error}"), file=sys.stderr)
        if as_json and error.result:
            print(json.dumps(error.result, indent=2))
        return error.exit_code
    except OSError as error:
        if error.filename is None:
            raise
        message = f"Error: {error.filename}: {error.strerror}. Check the path and its permissions."
        print(redacted(message), file=sys.stderr)
        return InputError.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 1
    if as_json and result:
        print(json.dumps(result, indent=2))
    return 0


def typed_as(command: str) -> str:
    """How this user starts a command, for the hints that say what to type next."""
    if __name__.count(".") > 1:  # installed, this module lies one package deeper
        return f"lookonce {command}"
    script = relative_to_working_folder(ROOT / f"{command}.py")
    return f"{python_command()} {shell_quote(script)}"
