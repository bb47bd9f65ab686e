"""Impressions, clicks, click rate and reach for each ad, from two sources.

There is no join: both streams add to the same cells, so a click may come before its impression, or days after.

streambird run jobs/ad_reach.py impressions=shown/ clicks=clicked/ --group campaign
"""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

import streambird as sb


@dataclass
class AdEvent:
    ts: datetime
    campaign: str
    ad: str
    user: str


job = sb.Job("ad_reach")
impressions = job.source("impressions", AdEvent, time="ts").with_columns(click=False)
clicks = job.source("clicks", AdEvent, time="ts").with_columns(click=True)

impressions.merge(clicks).sum_by_key(
    "ads",
    key=["campaign", "ad"],
    every=["1h", "1d"],
    values={
        "impressions": sb.Count(where=~pl.col("click")),
        "clicks": sb.Count(where="click"),
        "reach": sb.HyperLogLog("user", where=~pl.col("click")),
    },
    derive={"click_rate": pl.when(pl.col("impressions") > 0).then(pl.col("clicks") / pl.col("impressions"))},
)
