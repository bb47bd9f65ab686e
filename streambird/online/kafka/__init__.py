"""A Kafka topic as a log, and everything else that talks to a broker.

`log` is what the daemon and the archiver use. Records reach it from `record_batches`, which takes whole fetches from
aiokafka and has `wire` turn them into columns. They wait in `buffered`, and leave as the `messages` of a micro-batch.
`continuity` checks that a partition is still the one that was read, and `assignor` shares out the partitions.

`topic` holds the address and queries the broker, with `requests` and `handshake`. `properties` and `security` read the
user's settings. `replay` sends files to a topic.
"""
