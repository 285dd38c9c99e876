"""Quote the commands that we suggest, so that they can be pasted into the user's own shell."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

# What both cmd.exe and PowerShell pass on unchanged without quotes.
PLAIN_ON_WINDOWS = re.compile(r"[\w.:=+/\\-]+")


def shell_quote(word: str | Path) -> str:
    word = str(word)
    if sys.platform != "win32":
        return shlex.quote(word)
    if PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    # Backslashes are doubled only before a quote, where they would otherwise escape it.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'


def shell_join(words: Iterable[str | Path]) -> str:
    return " ".join(shell_quote(word) for word in words)


def python_command() -> str:
    """How to start this Python. PowerShell does not run a quoted path, so the bare name is used where it will do."""
    python = Path(sys.executable)
    on_path = shutil.which(python.stem)
    if on_path and Path(on_path) == python:
        return python.stem
    return shell_quote(relative_to_working_folder(python))


def relative_to_working_folder(path: Path) -> Path:
    """The path as it is if it lies elsewhere."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
