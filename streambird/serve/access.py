"""Decides who may read.

If the server has a token, whoever sends it may. If not, only programs on this machine and the server's own page may.
"""

import hashlib
import hmac
import re
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streambird.errors import UsageError

_PROBES = ("/healthz", "/readyz")
_PAGE = re.compile(r"/|/page/[\w.-]+")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    """Return whether a host is `localhost` or a loopback address. No name is resolved, since its address can change."""
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def checked_token(text: str, origin: str) -> str:
    """Return a token without surrounding space, or raise UsageError. `origin` says where the token came from."""
    if not re.fullmatch(r"[!-~]{1,1024}", token := text.strip()):
        raise UsageError(f"the token in {origin} must be 1 to 1,024 ASCII characters, with no spaces")
    return token


class Guard:
    """Middleware that checks access to everything but the probes and the page's own files, which hold no data."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self._digest = app, token and _digest(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self.app)(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if path in _PROBES:
            return None
        host = headers.get("host", "")
        if not self._digest and not is_loopback(re.sub(r":\d+$", "", host)):  # This stops DNS rebinding.
            return _refuse(403, "without a token, this server answers only as localhost or a loopback address")
        if _PAGE.fullmatch(path):
            return None
        if self._digest:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(_digest(given.strip()), self._digest):
                return _refuse(401, "send the token as Authorization: Bearer TOKEN", {"www-authenticate": "Bearer"})
        elif (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
            or headers.get("origin", f"http://{host}").partition("://")[2] != host
        ):
            return _refuse(403, "pages from other origins cannot read this server")
        return None


def _digest(token: str) -> bytes:
    """Hash a token. Digests all have one length, so comparing them does not give away the length of the token."""
    return hashlib.sha256(token.encode()).digest()


def _refuse(status: int, error: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": error}, status, headers)
