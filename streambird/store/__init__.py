"""The contract of a store, and its back ends: Redis and SQLite."""

import re
from pathlib import Path

from streambird.errors import UsageError
from streambird.store.contract import Store

DEFAULT_URL = "sqlite:///.streambird/store.sqlite"


def open_store(url: str | None, job: str, timeout: float = 10.0) -> Store:
    """Return one job's store at a URL. Connections are made on first use.

    `sqlite:///a/b` is a relative path, and `sqlite:////a/b` is an absolute one.
    """
    url = url or DEFAULT_URL
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        from streambird.store.sqlite import SqliteStore

        return SqliteStore(Path(path).expanduser(), job, timeout)
    if re.match(r"rediss?(\+cluster|\+sentinel)?://", url):
        from streambird.store.redis.store import RedisStore

        return RedisStore(url, job, timeout)
    raise UsageError(
        "a store is redis://HOST:PORT, redis+cluster://, redis+sentinel://, one of those with rediss for TLS, "
        "or sqlite:///PATH"
    )
