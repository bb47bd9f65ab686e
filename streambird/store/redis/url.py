"""Turns a Redis URL into a client: for one server, for a service that Sentinel watches, or for a cluster."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Connection, Redis, RedisCluster, SSLConnection
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff

from streambird.errors import UsageError
from streambird.store.redis.failover import FailoverConnection, FailoverTlsConnection, ServerRoute
from streambird.store.redis.sentinel import Sentinels

_SENTINEL_PORT = 26379


class Target(NamedTuple):
    """A client for a Redis URL, and what the store needs to know about it."""

    address: str
    """The address to show. It holds no secret, and a failover does not change it."""
    client: Any
    route: ServerRoute
    """The state that the connections share. A cluster's client has no use for it: a demoted node redirects reads too.
    """
    sentinels: Sentinels | None = None


def target_of(url: str, timeout: float) -> Target:
    """Parse a Redis URL and make its client, without connecting."""
    # One retry replaces a connection that went stale. Every write is safe to send twice.
    retry = Retry(ConstantBackoff(0.05), 1)
    options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": retry}
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        _check_options(parts)
        if parts.scheme.endswith("+sentinel"):
            return _behind_sentinels(parts, options | {"timeout": timeout})
        address, route = f"{parts.hostname or 'localhost'}:{parts.port or 6379}", ServerRoute()
        if parts.scheme.endswith("+cluster"):
            cluster = RedisCluster.from_url(url.replace("+cluster", "", 1), max_connections=1024, **options)
            return Target(address, cluster, route)
        if not re.fullmatch(r"/*[0-9]*/*", parts.path):  # redis-py would take it for database 0.
            raise UsageError("the path of a Redis URL is the number of a database, as in redis://HOST:PORT/2")
        return Target(address, _following(route, options | {"timeout": timeout, **parse_url(url)}), route)
    except UsageError:
        raise
    except (ValueError, TypeError, exceptions.RedisError, exceptions.RedisClusterException):
        # The text of these errors may quote the password.
        raise UsageError(
            "cannot read the Redis URL; check its options, and percent-encode any / ? # & or @ in its password"
        ) from None


def _behind_sentinels(url: SplitResult, options: dict[str, Any]) -> Target:
    """Make the client for a Sentinel URL.

    The URL's own login and database are for the data nodes. Its TLS options are for the sentinels too.
    """
    login, at, hosts = url.netloc.rpartition("@")
    path = re.fullmatch(r"/([^/]+)(/[0-9]*)?", url.path)
    places = {(one.hostname, one.port or _SENTINEL_PORT) for one in (urlsplit(f"//{h}") for h in hosts.split(","))}
    if not path or not all(host for host, _ in places):
        raise UsageError(f"a Sentinel URL is {url.scheme}://HOST:PORT,HOST:PORT/SERVICE, and then /DATABASE if need be")
    service, scheme = unquote(path[1]), url.scheme.removesuffix("+sentinel")
    options = options | parse_url(f"{scheme}://{login}{at}{path[2] or ''}?{url.query}")
    own_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    # redis-py's parsing of a sentinel's replies differs between the protocols.
    sentinel_options = {
        "connection_class": Connection,
        **options,
        **own_login,
        "db": 0,
        "protocol": 2,
        "decode_responses": True,
    }
    clients = {
        f"{host}:{port}": _client(sentinel_options | {"host": host, "port": port}) for host, port in sorted(places)
    }
    sentinels = Sentinels(clients, service)
    route = ServerRoute(sentinels.find_primary, needs_primary=True)
    return Target(f"{','.join(clients)}/{service}", _following(route, options), route, sentinels)


def _following(route: ServerRoute, options: dict[str, Any]) -> Redis:
    kind = FailoverTlsConnection if options.get("connection_class") is SSLConnection else FailoverConnection
    return _client(options | {"connection_class": kind, "route": route})


def _client(options: dict[str, Any]) -> Redis:
    pool = BlockingConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # This refuses an unknown option, without connecting.
    return Redis.from_pool(pool)


def _check_options(url: SplitResult) -> None:
    for name, value in parse_qsl(url.query):
        if name == "decode_responses":
            raise UsageError("take decode_responses out of the Redis URL: what is stored is bytes, and not text")
        if name.startswith("ssl_") and not url.scheme.startswith("rediss"):
            secure = url.scheme.replace("redis", "rediss")
            raise UsageError(f"the Redis URL has TLS options, so it must start with {secure}://")
        if name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") and not Path(value).is_file():
            raise UsageError(f"{name} in the Redis URL: {value} is not found")
