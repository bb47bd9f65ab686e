"""The daemon's Prometheus metrics. Labels are names from the job, partitions and fixed words, so they stay few."""

from prometheus_client import Counter, Gauge, Histogram

from streambird.metrics.health import Heartbeat
from streambird.metrics.server import expose

__all__ = ["Heartbeat", "expose"]

EVENTS = Counter("streambird_events", "Decoded events that were committed", ["job_name", "source"])
REJECTS = Counter("streambird_rejects", "Rejected records that were committed", ["job_name", "source", "reason"])
LAG = Gauge("streambird_lag_records", "Offsets after the last commit", ["job_name", "source", "partition"])
COMMIT_SECONDS = Histogram("streambird_commit_seconds", "Time to commit a micro-batch", ["job_name", "source"])
RETRIES = Counter("streambird_store_retries", "Times that the store was unavailable", ["job_name"])
