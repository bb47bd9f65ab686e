"""The mean magnitude of earthquakes, by the network that recorded them.

A mean of means is not the mean, so `Mean` keeps a sum and a count, and divides only when it is read.

streambird run jobs/mean_by_key.py earthquakes.csv --sort quakes
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import polars as pl

import streambird as sb


@dataclass
class Quake:
    time: Annotated[datetime, sb.Field(name="DateTime")]
    source: str
    magnitude: float | None


job = sb.Job("mean_by_key")
job.source("quakes", Quake, time="time").sum_by_key(
    "networks",
    key="source",
    values={"quakes": sb.Count(), "mean": sb.Mean("magnitude"), "variance": sb.Variance("magnitude")},
    derive={"deviation": pl.col("variance").sqrt()},
)
