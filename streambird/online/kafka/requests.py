"""Requests that aiokafka lacks: for a topic's id, for a leader epoch's end, and for metadata that creates no topic."""

import base64
import struct
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import IncompatibleBrokerVersion, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest, MetadataRequest_v4
from aiokafka.protocol.types import Array, Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema, String

_TEXT = CompactString("utf-8")
_UUID = Schema(("high", Int64), ("low", Int64))


class _MetadataResponse(Response):  # type: ignore[misc]
    """A metadata response that is parsed only up to its one topic's id, so that many partitions cost nothing."""

    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=())),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", CompactArray(("error_code", Int16), ("name", _TEXT), ("topic_id", _UUID))),
    )


class _Metadata(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _MetadataResponse
    SCHEMA = Schema(
        ("topics", CompactArray(("topic_id", _UUID), ("name", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _TopicIdRequest(Request[MetadataRequest_v4 | _Metadata]):  # type: ignore[misc]
    """A request for a topic's id. A broker from before Kafka 2.8 gets the older version, whose answer has none."""

    API_KEY = 3

    def __init__(self, topic: str) -> None:
        self.topic = topic

    def build(self, version: Any) -> Any:
        if version is _Metadata:
            return version([((0, 0), self.topic)], False, False, False)
        return version([self.topic], False)


class _EpochEndResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 3
    _PARTITIONS = Array(("error_code", Int16), ("partition", Int32), ("leader_epoch", Int32), ("end_offset", Int64))
    SCHEMA = Schema(("throttle_time_ms", Int32), ("topics", Array(("name", String()), ("partitions", _PARTITIONS))))


class _EpochEnd(RequestStruct):  # type: ignore[misc]
    """The request that Kafka calls OffsetForLeaderEpoch."""

    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 3, _EpochEndResponse
    _PARTITIONS = Array(("partition", Int32), ("current_leader_epoch", Int32), ("leader_epoch", Int32))
    SCHEMA = Schema(("replica_id", Int32), ("topics", Array(("name", String()), ("partitions", _PARTITIONS))))


class _EpochEndRequest(Request[_EpochEnd]):  # type: ignore[misc]
    API_KEY = 23

    def __init__(self, partition: TopicPartition, leader_epoch: int) -> None:
        self.topics = [(partition.topic, [(partition.partition, -1, leader_epoch)])]

    def build(self, version: Any) -> Any:
        return version(-1, self.topics)


class _NonCreatingConnection:
    """A connection whose requests for metadata do not let the broker create the topics that they name."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def send(self, request: Any, **options: Any) -> Any:
        if isinstance(request, MetadataRequest):
            request = MetadataRequest(request._topics, allow_auto_topic_creation=False)
        return self._connection.send(request, **options)


def forbid_topic_creation(client: Any) -> None:
    """Keep this one client from creating topics when it refreshes its metadata. aiokafka has no setting for that."""
    get_connection = client._get_conn

    async def get_wrapped(*arguments: Any, **options: Any) -> _NonCreatingConnection | None:
        connection = await get_connection(*arguments, **options)
        return None if connection is None else _NonCreatingConnection(connection)

    client._get_conn = get_wrapped


async def ask_topic_id(client: Any, node: int, topic: str) -> str | None:
    """Return the topic's id as Kafka's own tools print it, or None if the broker has no ids."""
    response = await client.send(node, _TopicIdRequest(topic))
    error_code, _, halves, *_ = response.topics[0]
    _check(client, error_code)
    if not isinstance(response, _MetadataResponse) or halves == (0, 0):
        return None
    return base64.urlsafe_b64encode(struct.pack(">qq", *halves)).rstrip(b"=").decode()


async def ask_epoch_end(client: Any, node: int, partition: TopicPartition, epoch: int) -> tuple[int, int] | None:
    """Return the leader's latest epoch up to this one, and the offset at which it ended; or None if it cannot tell."""
    try:
        response = await client.send(node, _EpochEndRequest(partition, epoch))
    except (IncompatibleBrokerVersion, NotImplementedError):  # The broker is from before Kafka 2.3.
        return None
    error_code, _, found, end = response.topics[0][1][0]
    _check(client, error_code)
    return (found, end) if min(found, end) >= 0 else None


def _check(client: Any, error_code: int) -> None:
    if error_code:
        client.force_metadata_update()
        raise for_code(error_code)()
