"""Shares out a topic's partitions among the workers of each store.

Workers of one group may feed different stores, as when staging runs the same job. Each store needs every partition.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

log = logging.getLogger(__name__)


class StoreAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    """A round-robin assignor that treats the workers of each store as a group of their own.

    Each member tells the group's leader which store it feeds, and the broker passes on whatever the leader decides.
    """

    store = ""

    def metadata(self, topics: Iterable[str]) -> Any:
        metadata = super().metadata(topics)
        metadata.user_data = self.store.encode()
        return metadata

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        stores: dict[bytes, dict[str, Any]] = defaultdict(dict)
        for name, metadata in members.items():
            stores[metadata.user_data][name] = metadata
        if len(stores) > 1:
            log.info("the group feeds %d stores, so the workers of each get all partitions", len(stores))
        assignment: dict[str, Any] = {}
        for workers in stores.values():
            assignment |= super().assign(cluster, workers)
        return assignment
