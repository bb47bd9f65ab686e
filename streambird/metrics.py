"""The daemon's Prometheus metrics. Labels are names from the job, partitions and fixed words, so they stay few."""

from prometheus_client import Counter, Gauge, Histogram, start_http_server

from streambird.errors import StreambirdError, UsageError

EVENTS = Counter("streambird_events", "Decoded events that were committed", ["job_name", "source"])
REJECTS = Counter("streambird_rejects", "Rejected records that were committed", ["job_name", "source", "reason"])
LAG = Gauge("streambird_lag_records", "Offsets after the last commit", ["job_name", "source", "partition"])
COMMIT_SECONDS = Histogram("streambird_commit_seconds", "Time to commit a micro-batch", ["job_name", "source"])
RETRIES = Counter("streambird_store_retries", "Times that the store was unavailable", ["job_name"])


def expose(address: str) -> None:
    """Serve the metrics on HOST:PORT, from a thread. The host is loopback if left out."""
    host, _, port = address.rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise UsageError(f"--metrics takes HOST:PORT, not {address!r}")
    try:
        start_http_server(int(port), host.strip("[]") or "127.0.0.1")
    except OSError as error:
        raise StreambirdError(f"cannot serve metrics on {address}: {error.strerror}") from None
