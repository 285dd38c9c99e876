"""The errors that a command reports as one message, with no traceback."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any


class LookonceError(Exception):
    """The work failed. The message gives the cause, the place and the fix."""

    exit_code = 1
    result: Mapping[str, Any] | None = None  # what --json prints all the same


class InputError(LookonceError):
    """A setting, file or label is wrong."""

    exit_code = 2


class DeviceError(InputError, AssertionError):
    """An AssertionError, as YOLOv5's callers expect, but raised outright so that `python -O` keeps it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows 'unknown X': the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower, n=1)
    return f"Did you mean '{by_lower[nearest[0]]}'?" if nearest else f"Use one of: {', '.join(by_lower.values())}."
