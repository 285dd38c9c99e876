"""A URL's login, query and fragment may hold a key, so they stay in the memory of the process that was given them."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from utils.core.files import read_text, write_atomic
from utils.core.logs import redacted

STAND_IN = "#cached="
HASH_ROUNDS = 100_000  # so that guessing a short password from its digest is slow

_typed_urls: dict[str, str] = {}  # by stand-in


def split_login(url: str) -> tuple[str, str]:
    """Returns the URL without its login, and the 'user:password'. A password may hold an unescaped @, / or #."""
    match = re.match(r"([^/]+://)([^/:@]*:(?!\d+/).*|[^/]*)@([^@]*)$", url, re.DOTALL)
    return (match[1] + match[3], match[2]) if match else (url, "")


@cache
def stand_in(url: str) -> str:
    """What is stored for a URL: its host and path, and a digest of the rest, by which its download is found again."""
    public = redacted(re.split("[?#]", split_login(url)[0])[0])
    if public == url or _is_stand_in(url):
        return url
    stored = public + STAND_IN + hashlib.pbkdf2_hmac("sha256", url.encode(), b"lookonce", HASH_ROUNDS, 6).hex()
    _typed_urls[stored] = url
    return stored


def typed_url(url: str) -> str | None:
    """The whole URL. None for a stand-in that another process made."""
    return _typed_urls.get(url) if _is_stand_in(url) else url


def without_secrets(value: Any) -> Any:
    """Settings, with a stand-in for each URL in them."""
    if isinstance(value, dict):
        return {key: without_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_secrets, value))
    is_url = isinstance(value, str) and re.match(r"(?i)\s*[a-z][a-z0-9+]+://", value)
    return stand_in(value.strip()) if is_url else value


def remove_secrets(file: Path) -> None:
    """From a stored run's settings file, which may hold a whole URL."""
    stored = yaml.safe_load(read_text(file))
    if (cleaned := without_secrets(stored)) != stored:
        write_atomic(file, yaml.safe_dump(cleaned, sort_keys=False, allow_unicode=True))


def _is_stand_in(url: str) -> bool:
    return bool(re.fullmatch(rf"[^?#]*{STAND_IN}[0-9a-f]{{12}}", url))
