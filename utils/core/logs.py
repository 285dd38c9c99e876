"""Messages and progress bars. They go to stderr, and only from the first rank."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from utils.core.rank import process_rank

SCHEME = r"(?<=\w\w):[/\\]/?"  # a URL that was taken for a path has lost one slash

_quiet = ContextVar("quiet", default=False)


def _may_print() -> bool:
    return sys.stderr is not None and process_rank().rank == 0 and not _quiet.get()


@contextmanager
def quiet(enabled: bool) -> Iterator[None]:
    token = _quiet.set(enabled)
    try:
        yield
    finally:
        _quiet.reset(token)


def redacted(text: str) -> str:
    """Without the logins and the queries of its URLs. Some cameras take a password in the path, too."""
    if not re.search(SCHEME, text):
        return text
    text = re.sub(rf"({SCHEME})(?:[^\s/:]*:(?!\d+/)\S*|[^\s/]*)@", r"\1***@", text)
    text = re.sub(r"(?<=\S)\?\S*[^\s.,:;'\")]", "?***", text)
    return re.sub(r"(?i)((?:pass(?:word|wd|phrase)?|pwd|pas|token|secret|key|auth|signature)=)[^\s&]+", r"\1***", text)


def log(message: str) -> None:
    if _may_print():
        with suppress(OSError):  # a closed pipe or a full log file is not worth the run
            tqdm.write(redacted(message), file=sys.stderr)


def warn(message: str) -> None:
    log(f"Warning: {message}")


def progress_bar(items: Any = None, **options: Any) -> "tqdm[Any]":
    """A tqdm bar that is drawn only on a terminal, so that log files stay readable."""
    hidden = not (_may_print() and sys.stderr.isatty())
    return tqdm(items, file=sys.stderr, disable=hidden, leave=False, dynamic_ncols=True, **options)
