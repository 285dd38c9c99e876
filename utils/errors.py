"""The errors that a command reports as one message, with no traceback."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

CLOSE = 0.8  # difflib's similarity; at its default of 0.6, 'track' is close to 'task'
SHORTEST_PREFIX = 3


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
    """The sentence that follows 'unknown X': the choice that was likely meant, or else all of them."""
    choices = list(choices)
    meant = likely_meant(word, choices)
    return f"Did you mean '{meant}'?" if meant else f"Use one of: {', '.join(choices)}."


def likely_meant(word: str, choices: Iterable[str]) -> str | None:
    """The choice of which `word` is a misspelling, a short form or a long form."""
    typed = _letters(word)
    by_letters = {_letters(choice): choice for choice in choices}
    if similar := get_close_matches(typed, by_letters, n=1, cutoff=CLOSE):
        return by_letters[similar[0]]
    related = [
        choice
        for letters, choice in by_letters.items()
        if _has_two_swapped(typed, letters) or _is_prefix(typed, letters) or _is_prefix(letters, typed)
    ]
    return related[0] if len(related) == 1 else None


def _letters(word: str) -> str:
    """Without dashes, which would make any two flags look alike."""
    return re.sub(r"[-_]", "", word.lower())


def _has_two_swapped(typed: str, choice: str) -> bool:
    return (
        sorted(typed) == sorted(choice) and sum(left != right for left, right in zip(typed, choice, strict=True)) == 2
    )


def _is_prefix(short: str, long: str) -> bool:
    return len(short) >= SHORTEST_PREFIX and long.startswith(short)
