"""The daemon, and the logs that it reads: Kafka topics and append-only files."""
