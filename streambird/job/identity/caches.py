"""Remembers each cache that a function fills as it was before the first call, so that filling it changes no job.

Checking an expression calls its functions while the job is still being defined. What such a trial adds to a cache is
left out of the identity too, but what the job's own module adds afterwards is not.
"""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any


class _Cache:
    """This holds snapshots of one cache.

    `read` returns what the cache holds now. It also keeps the cache alive, so that its id is not used again.
    """

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read = read
        self.first = self.after_trial = read()


_caches: dict[Hashable, _Cache] = {}
_unsettled: list[_Cache] = []
"""These are the caches that a job which is still being defined may add to."""


def remember_contents(container: Any) -> None:
    if id(container) not in _caches:
        _caches[id(container)] = _Cache(lambda: copy.copy(container))


def remember_global(namespace: dict[str, Any], name: str) -> None:
    _caches.setdefault((id(namespace), name), _Cache(lambda: [namespace.get(name)]))


def first_contents(container: Any) -> Any:
    """Return a container as it was first remembered, or the container itself if it is no cache."""
    return cache.first if (cache := _caches.get(id(container))) else container


def first_global(namespace: dict[str, Any], name: str) -> Any:
    """Return the value that a global had when it was first remembered, or else its value now."""
    return cache.first[0] if (cache := _caches.get((id(namespace), name))) else namespace[name]


@contextmanager
def trial(find_caches: Callable[[], object]) -> Iterator[None]:
    """Ignore what this block adds to the caches that `find_caches` remembers."""
    _take_in_changes()
    known = len(_caches)
    find_caches()
    _unsettled.extend(list(_caches.values())[known:])
    try:
        yield
    finally:
        for cache in _unsettled:
            cache.after_trial = cache.read()


def settle_caches() -> None:
    """Declare that the job is defined, so that from now on only events fill its caches."""
    _take_in_changes()
    _unsettled.clear()


def _take_in_changes() -> None:
    """Take a new snapshot of each cache that the job's own module has changed since the last trial."""
    for cache in _unsettled:
        if _ids(now := cache.read()) != _ids(cache.after_trial):
            cache.first = now


def _ids(container: Any) -> list[int]:
    """Return the ids of a container's items. The items themselves may be arrays, which cannot be compared."""
    ids = list(map(id, [*container, *container.values()] if isinstance(container, dict) else container))
    return sorted(ids) if isinstance(container, set) else ids
