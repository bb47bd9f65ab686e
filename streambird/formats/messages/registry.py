"""A client for the read side of the Confluent Schema Registry's API."""

import base64
import json
import logging
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from streambird.errors import InputError, RegistryUnavailable, UsageError

log = logging.getLogger(__name__)

_TIMEOUT = 5.0
_NO_SUCH_SCHEMA = 40403


class Registry:
    """`url` may hold `USER:PASSWORD@`. While the registry is away, a request is repeated for `patience` seconds.

    >>> Registry("https://ann:secret@registry.example/").address
    'https://registry.example'
    """

    def __init__(self, url: str, ca: Path | None = None, patience: float = 0) -> None:
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        # An "@" after the host is the end of a password with a "/", "?" or "#" in it.
        if not sound or "@" in parts.path or parts.query or parts.fragment:
            raise UsageError("--schema-registry takes http[s]://[USER:PASSWORD@]HOST[:PORT], with %XX in the password")
        login, _, host = parts.netloc.rpartition("@")
        self.address = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._authorization = f"Basic {base64.b64encode(unquote(login).encode()).decode()}" if login else None
        self._ca, self._patience = ca, patience
        self._schemas: dict[int, list[str]] = {}
        if ca is not None:
            self._tls()

    def schemas(self, number: int) -> list[str]:
        """The schemas that the one with this id refers to, and then itself. Empty if there is no such Avro schema."""
        if number not in self._schemas:
            found = self._get(f"/schemas/ids/{number}")
            if found is None:
                return []  # Not remembered, since the id may be given out later.
            self._schemas[number] = self._with_references(found) if found.get("schemaType", "AVRO") == "AVRO" else []
        return self._schemas[number]

    def _with_references(self, found: dict[str, Any]) -> list[str]:
        texts = []
        for reference in found.get("references") or []:
            path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{reference['version']}?deleted=true"
            if (other := self._get(path)) is None:
                raise self._away(f"it lacks {path}")
            texts += self._with_references(other)
        return list(dict.fromkeys([*texts, found["schema"]]))

    def _get(self, path: str) -> dict[str, Any] | None:
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return self._ask(path)
            except RegistryUnavailable as error:
                if time.monotonic() >= deadline:
                    raise
                log.warning("%s; trying again", error)
            time.sleep(pause := min(2 * pause, 3.0))

    def _ask(self, path: str) -> dict[str, Any] | None:
        """None only on the registry's own word that there is no such schema: a proxy's 404 is an outage."""
        import http.client
        import ssl

        try:
            status, body = self._exchange(path)
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", None) or error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise self._refused(f"is not trusted ({cause.verify_message}); see --schema-registry-ca") from None
            raise self._away(getattr(cause, "strerror", None) or str(cause)) from None
        if status in (401, 403):
            raise self._refused(f"refuses us (HTTP {status}); check USER:PASSWORD@ in its URL")
        answer = _json_object(body)
        if status == 200 and "schema" in answer:
            return answer
        if status == 404 and answer.get("error_code") == _NO_SUCH_SCHEMA:
            return None
        raise self._away(f"HTTP {status} and no schema for {path}")

    def _exchange(self, path: str) -> tuple[int, bytes]:
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        request = Request(
            self.address + path, headers={"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        )
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        tls = self._tls() if self.address.startswith("https") else None
        try:
            with urlopen(request, timeout=_TIMEOUT, context=tls) as response:
                return response.status, response.read()
        except HTTPError as error:
            with error:
                return error.code, error.read()

    def _tls(self) -> Any:
        import ssl

        try:
            return ssl.create_default_context(cafile=self._ca)
        except OSError as error:
            raise UsageError(f"--schema-registry-ca {self._ca} is no PEM file: {error.strerror}") from None

    def _away(self, cause: str) -> RegistryUnavailable:
        return RegistryUnavailable(f"the schema registry at {self.address} is away: {cause}")

    def _refused(self, complaint: str) -> Exception:
        """At first a refusal means wrong options. Once they have worked, it is the registry's trouble."""
        return (RegistryUnavailable if self._schemas else InputError)(
            f"the schema registry at {self.address} {complaint}"
        )


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError):
        return {}
