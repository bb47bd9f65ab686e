"""A Kafka topic as a log, and all else that talks to a broker."""
