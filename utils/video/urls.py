"""Sources on a network. A URL may hold a password, so only `shown` and `url_stem` of it are ever output."""

import re
from base64 import b64encode
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from utils.core.credentials import split_login
from utils.core.files import FileError
from utils.core.images import Pixels, decode_image
from utils.core.input_spec import OWN_RANGE, InputSpec
from utils.core.logs import redacted

TIMEOUT = 10  # seconds without an answer
MAX_IMAGE_BYTES = 200_000_000


def is_url(text: str) -> bool:
    return bool(re.match(r"(?i)[a-z][a-z0-9+]+://", text))


def with_safe_login(url: str) -> str:
    """With its user and password percent-encoded."""
    bare, login = split_login(url)
    escaped = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    return bare.replace("://", f"://{escaped}@", 1) if login else url


def shown(url: str) -> str:
    """Without its login and its query."""
    return redacted(re.split("[?#]", split_login(url)[0])[0])


def url_path(url: str) -> PurePosixPath:
    return PurePosixPath(shown(url).partition("://")[2])


def url_stem(url: str) -> str:
    path = url_path(url)
    return re.sub(r"[^\w-]+", "_", unquote(path.stem if len(path.parts) > 1 else path.name))[:80] or "stream"


def fetch_image(url: str, spec: InputSpec = OWN_RANGE) -> Pixels:
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    bare, login = split_login(url)
    try:
        request = Request(quote(bare, safe="%/:=&?~#+!$,;'@()*[]"))
        if login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(login).encode()).decode()}")
        with urlopen(request, timeout=TIMEOUT) as response:
            content = response.read(MAX_IMAGE_BYTES + 1)
            missing_bytes = getattr(response, "length", None)  # of those that the server announced
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", type(error).__name__)  # its text may repeat the URL
        raise FileError(shown(url), f"cannot be fetched ({reason}). Check the address and the login.") from None
    if len(content) > MAX_IMAGE_BYTES:
        raise FileError(shown(url), f"is over {MAX_IMAGE_BYTES:,} bytes. Download it, and name the file.")
    if missing_bytes:
        raise FileError(shown(url), f"cannot be fetched (it broke off after {len(content):,} bytes). Try again.")
    return decode_image(content, shown(url), spec=spec)
