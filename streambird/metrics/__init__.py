"""Prometheus metrics and health checks. Labels are names from the job, partitions and fixed words, so they stay few."""

from streambird.metrics.health import Heartbeat
from streambird.metrics.server import expose

__all__ = ["Heartbeat", "expose"]
