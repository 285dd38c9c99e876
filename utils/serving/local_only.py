"""A server with no token trusts this machine's programs, but not the web pages that are open in its browser."""

import ipaddress
from urllib.parse import urlsplit


def foreign_reason(host: str | None, origin: str | None, own_name: str = "localhost") -> str | None:
    """Why a request with these Host and Origin headers is refused, or None. `own_name` is what the server listens on.

    Another site's page gives itself away by its Origin, or, if it has pointed its own name here, by the Host.
    """
    if host is not None and not _is_this_machine(host, own_name):
        return f"The request is addressed to {host}, not to localhost."
    if origin is not None and origin.lower() != f"http://{host}".lower():
        return f"The request comes from a page at {origin}, not from this server's own."
    return None


def _is_this_machine(host: str, own_name: str) -> bool:
    """With any port, since a tunnel has its own."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
