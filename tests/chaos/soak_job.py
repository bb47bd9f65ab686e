"""The job of the soak. Its periods are short, so that buckets and batches come and go many times."""

from dataclasses import dataclass
from datetime import datetime

import streambird as sb

KEEP_SECONDS = 60


@dataclass
class View:
    ts: datetime
    page: int
    user: int


job = sb.Job("soak", batch="30s")
job.source("views", View, time="ts").sum_by_key(
    "pages",
    key="page",
    every="10s",
    keep=f"{KEEP_SECONDS}s",
    values={"n": sb.Count(), "users": sb.HyperLogLog("user", precision=10)},
)
