"""A command's flags, made from its settings' declarations."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, get_origin

from utils.core.yaml_files import BOOLEANS
from utils.errors import InputError, likely_meant
from utils.settings.declaring import Settings, declared, flag_name
from utils.settings.runtime import DEVICE_PARTS, SWITCHES
from utils.settings.schema import RuntimeSettings
from utils.settings.settings_files import READ_ONLY, default_settings

SWITCH: dict[str, Any] = {"nargs": "?", "const": True, "metavar": "false"}


class ForeignFlags(NamedTuple):
    """Flags that a command takes for the sake of another program's users, by their names as keywords."""

    hidden: Sequence[str] = ()  # accepted, but left out of --help
    refused: Sequence[str] = ()  # those of them that are known only so that the refusal can say why
    abbreviable: Sequence[str] = ()  # a prefix stands only for one of these, so a new flag can never break it


class Parser(argparse.ArgumentParser):
    def __init__(
        self, kind: type[Settings] | None, description: str | None, foreign: ForeignFlags | None = None
    ) -> None:
        super().__init__(
            description=description,
            argument_default=argparse.SUPPRESS,  # so that a flag left out does not override a --hyp file
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("--json", action="store_true", help="print the result to stdout as one JSON document")
        foreign = foreign or ForeignFlags()
        self._abbreviable = [flag_name(key) for key in foreign.abbreviable]
        self._refused = [flag_name(key) for key in (*foreign.refused, *READ_ONLY)]
        if kind:
            self._add_settings(kind)
        for key in foreign.hidden:
            self.add_argument(flag_name(key), nargs="?", const=True, help=argparse.SUPPRESS)

    def parse_flags(self, argv: Sequence[str] | None) -> dict[str, Any]:
        words = sys.argv[1:] if argv is None else argv
        parsed, unknown = self.parse_known_args([self._in_full(word) for word in words])
        if unknown:
            self._refuse(unknown)
        flags = vars(parsed)
        for action in self._actions:
            value = flags.get(action.dest)
            if action.const is True and isinstance(value, str):  # a flag that may stand alone: --resume false
                flags[action.dest] = BOOLEANS.get(value.lower(), value)
        return flags

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See --help.")

    def _refuse(self, unknown: Sequence[str]) -> NoReturn:
        flag = unknown[0].partition("=")[0]
        if not flag.startswith("--"):
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        meant = likely_meant(flag, [name for name in self._option_string_actions if name not in self._refused])
        advice = f"Did you mean '{meant}'?" if meant else "See --help."
        raise InputError(f"unknown flag {flag}. {advice}")

    def _in_full(self, word: str) -> str:
        """A word of the command line, with an abbreviated flag written out."""
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or flag in self._option_string_actions:
            return word
        prefix = flag.replace("_", "-")
        known = [name for name in self._abbreviable if name in self._option_string_actions]
        matches = [prefix] if prefix in known else [name for name in known if name.startswith(prefix)]
        if len(matches) > 1 and flag != "--":
            raise InputError(f"{flag} may be {' or '.join(matches)}. Write more of it.")
        return matches[0] + equals + value if len(matches) == 1 else word

    def _add_settings(self, kind: type[Settings]) -> None:
        defaults = default_settings(kind)
        for key, field in declared(kind).items():
            meaning = field.metadata["meaning"].replace("%", "%%")
            typed = " ".join(item.text() for item in defaults[key].items()).replace("%", "%%")
            options: dict[str, Any] = {"metavar": "X", "help": f"{meaning} (default: {typed})" if typed else meaning}
            if field.type in (bool, bool | None):
                options |= SWITCH
            elif get_origin(field.type) is tuple:
                options["nargs"] = "+"
            elif key in ("line", "zone"):
                options |= {"nargs": "+", "action": "append"}
            elif key == "tile":
                options |= {"nargs": "?", "const": "auto"}
            self.add_argument(flag_name(key), *(["--img", "--img-size"] if key == "imgsz" else []), dest=key, **options)
        self.add_argument("--hyp", nargs="+", action="extend", metavar="FILE", help="settings files; later ones win")
        if issubclass(kind, RuntimeSettings):
            self._add_runtime_synonyms()

    def _add_runtime_synonyms(self) -> None:
        for key, (setting, value) in SWITCHES.items():
            names = [flag_name(key), *(["--half"] if key == "enable_fp16" else [])]
            self.add_argument(*names, **SWITCH, help=f"the same as {flag_name(setting)} {value}")
        for key, meaning in DEVICE_PARTS.items():
            self.add_argument(flag_name(key), metavar="X", help=f"a part of --device: {meaning}")
        for key in READ_ONLY:  # so that the refusal can say why
            self.add_argument(flag_name(key), help=argparse.SUPPRESS)
