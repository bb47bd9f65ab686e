"""A function may fill a cache as it runs. Each is remembered as it was before the first call, and compared as that.

Checking an expression calls its functions while the job is still being defined. What that adds to a cache is left
out too, but what the job's own module adds afterwards is not.
"""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any


class _Cache:
    """`read` gives what it holds now. It also keeps the cache alive, so that its id is not used again."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read = read
        self.first = self.after_trial = read()


_caches: dict[Hashable, _Cache] = {}
_unsettled: list[_Cache] = []
"""Those that a job which is still being defined may add to."""


def remember_contents(container: Any) -> None:
    if id(container) not in _caches:
        _caches[id(container)] = _Cache(lambda: copy.copy(container))


def remember_global(namespace: dict[str, Any], name: str) -> None:
    _caches.setdefault((id(namespace), name), _Cache(lambda: [namespace.get(name)]))


def first_contents(container: Any) -> Any:
    return cache.first if (cache := _caches.get(id(container))) else container


def first_global(namespace: dict[str, Any], name: str) -> Any:
    return cache.first[0] if (cache := _caches.get((id(namespace), name))) else namespace[name]


@contextmanager
def trial(find_caches: Callable[[], object]) -> Iterator[None]:
    """Leave out what is added in this block to the caches that `find_caches` has remembered."""
    _take_in_changes()
    known = len(_caches)
    find_caches()
    _unsettled.extend(list(_caches.values())[known:])
    try:
        yield
    finally:
        for cache in _unsettled:
            cache.after_trial = cache.read()


def settle() -> None:
    """The job is defined, so from now on only events fill its caches."""
    _take_in_changes()
    _unsettled.clear()


def _take_in_changes() -> None:
    for cache in _unsettled:
        if _ids(now := cache.read()) != _ids(cache.after_trial):
            cache.first = now


def _ids(container: Any) -> list[int]:
    """The items themselves may be arrays, which cannot be compared."""
    ids = list(map(id, [*container, *container.values()] if isinstance(container, dict) else container))
    return sorted(ids) if isinstance(container, set) else ids
