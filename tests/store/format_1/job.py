from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import streambird as sb


@dataclass
class Order:
    ts: datetime
    shop: str | None
    till: int
    customer: str
    price: Decimal
    items: int
    seconds: float


def make_job(name):
    job = sb.Job(name, tz="Europe/Paris")
    values = {
        "orders": sb.Count(),
        "revenue": sb.Sum("price"),
        "items": sb.Sum("items"),
        "seconds": sb.Sum("seconds"),
        "first": sb.Min("ts"),
        "last_name": sb.Max("customer"),
        "mean": sb.Mean("seconds"),
        "customers": sb.HyperLogLog("customer", precision=4),
        "visits": sb.CountMin("customer", error=0.3, confidence=0.8),
        "came": sb.Bloom("customer", capacity=30),
        "waits": sb.Quantiles("seconds", [0.5, 1]),
    }
    job.source("orders", Order, time="ts").sum_by_key("sales", ["shop", "till"], every=["12h", "1d"], values=values)
    return job


def order(ts, shop, number):
    facts = {"customer": f"c{number}", "price": f"{number}.10", "items": number, "seconds": number + 0.5}
    return {"ts": ts, "shop": shop, "till": 1} | facts


# The busy shop's sketches are dense, and the other's are sparse.
FILES = [*(order("2024-03-01T09:00", "busy", n) for n in range(20)), order("2024-03-01T10:00", None, 1)]
LOG = [*FILES, b"not an order", order("2024-03-01T09:30", None, 2), order("2024-03-02T09:00", None, 2)]
