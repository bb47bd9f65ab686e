"""Parses the HOST:PORT on which one of streambird's servers is told to listen."""

import re

from streambird.errors import UsageError

_ADDRESS = re.compile(
    r"(?:(?:\[([\w:%]{2,50}(?:\.\d{1,3}){0,3})\]|((?:[\w-]{1,63}(?:\.|(?=:)))*)):)?(\d{1,5})", re.ASCII
)


def host_and_port(text: str, option: str) -> tuple[str, int]:
    """Return the host and the port in an address. The host defaults to loopback. `option` is named in an error.

    >>> [host_and_port(text, "--listen") for text in ("80", "localhost:80", "[::1]:80")]
    [('127.0.0.1', 80), ('127.0.0.1', 80), ('::1', 80)]
    """
    match = _ADDRESS.fullmatch(text)
    if not match or int(match[3]) > 65535:
        raise UsageError(f"{option} takes HOST:PORT, not {text!r}")
    host = match[1] or match[2] or "localhost"
    return "127.0.0.1" if host.lower() == "localhost" else host, int(match[3])
