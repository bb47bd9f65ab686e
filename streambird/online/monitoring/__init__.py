"""The daemon's metrics: `meter` records what the daemon does, and `monitor` polls Kafka and the store for more."""
