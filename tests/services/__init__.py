"""Real Redis and Apache Kafka servers on free loopback ports, for the tests and the benchmarks."""

from tests.services.kafka_client import Kafka
from tests.services.kafka_server import kafka_server
from tests.services.redis_server import RedisServer, redis_cluster, redis_server

__all__ = ["Kafka", "RedisServer", "kafka_server", "redis_cluster", "redis_server"]
