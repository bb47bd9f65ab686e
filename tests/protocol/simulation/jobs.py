"""Two versions of the simulated job. Event number i weighs 4**i, so a sum shows how often each event was counted."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache

import streambird as sb


@dataclass
class Event:
    ts: datetime
    key: str
    weight: int


@cache
def version(number):
    job = sb.Job("simulated")
    values = {"weights": sb.Sum("weight")} | ({"count": sb.Count()} if number == 2 else {})
    events = job.source("events", Event, time="ts")
    events.sum_by_key("totals", key="key", every=["12h", "1d"], keep={"12h": "1d"}, values=values)
    return job
