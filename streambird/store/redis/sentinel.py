"""Asks Redis Sentinel where a service's primary is.

redis-py's own Sentinel client believes the first sentinel that answers, though that one may have missed a failover, and
it reports a wrong password as an outage.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from redis import exceptions
from redis.asyncio import Redis

_STRAGGLER_SECONDS = 0.5


class SentinelRefusal(exceptions.RedisError):
    """An error from a sentinel that no retry can mend. Its message is written to follow "Redis at ADDRESS"."""


class Sentinels:
    """The sentinels that watch one service. `clients` has a client for each sentinel's address."""

    def __init__(self, clients: Mapping[str, Redis], service: str) -> None:
        self.clients, self.service = clients, service

    async def find_primary(self) -> tuple[str, int]:
        """Return the primary's host and port. Ask all sentinels, and believe the one that knows the latest failover."""
        asked = [asyncio.create_task(self._ask(client)) for client in self.clients.values()]
        waiting, answers = set(asked), list[tuple[int, str, int]]()
        try:
            while waiting and 2 * len(answers) <= len(asked):
                timeout = _STRAGGLER_SECONDS if answers else None
                done, waiting = await asyncio.wait(waiting, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                if not done:
                    break
                answers += [task.result() for task in done if not task.exception()]
        finally:
            for task in waiting:
                task.cancel()
            outcomes = await asyncio.gather(*asked, return_exceptions=True)
        if not answers:
            raise self._failure([outcome for outcome in outcomes if isinstance(outcome, BaseException)])
        _, host, port = max(answers)
        return host, port

    async def close(self) -> None:
        for client in self.clients.values():
            await client.aclose()

    async def _ask(self, client: Any) -> tuple[int, str, int]:
        """Return the epoch, which each failover raises, and the primary's host and port."""
        state = await client.sentinel_master(self.service)
        # During a failover, the state has the new epoch before it has the new address.
        host, port = await client.sentinel_get_master_addr_by_name(self.service)
        return int(state["config-epoch"]), host, int(port)

    def _failure(self, errors: list[BaseException]) -> exceptions.RedisError:
        for address, error in zip(self.clients, errors, strict=True):
            if isinstance(error, exceptions.AuthenticationError):
                return SentinelRefusal(
                    f"cannot be found: the sentinel {address} refused the login. "
                    "Check sentinel_username and sentinel_password in the URL"
                )
            if isinstance(error, exceptions.NoPermissionError):
                return SentinelRefusal(f"cannot be found: the sentinel {address} needs more in its user's ACL: {error}")
            if "No such master" in str(error):  # Its code is a plain ERR, as for an unknown command.
                return SentinelRefusal(f"cannot be found: the sentinel {address} has no service named {self.service}")
            if isinstance(error, exceptions.ResponseError):  # Its text may quote the login.
                return SentinelRefusal(f"cannot be found: {address} is not a sentinel")
        failure = exceptions.ConnectionError(f"no sentinel answers: {errors[0]}")
        failure.__cause__ = errors[0]  # It may be a certificate that is not trusted.
        return failure
