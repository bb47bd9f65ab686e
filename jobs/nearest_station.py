"""The nearest station to each place. Each station offers itself to every place, and `MinBy` keeps the best offer.

streambird run jobs/nearest_station.py stations.csv
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import asin, cos, radians, sin, sqrt

import streambird as sb

PLACES = {"Lisbon": (38.72, -9.14), "Nairobi": (-1.29, 36.82), "Osaka": (34.69, 135.50), "Suva": (-18.14, 178.44)}


@dataclass
class Station:
    name: str
    latitude: float
    longitude: float


@dataclass
class Offer:
    place: str
    station: str
    km: float


def offers(station: Station) -> Iterator[Offer]:
    for place, position in PLACES.items():
        north, east, north2, east2 = map(radians, (*position, station.latitude, station.longitude))
        haversine = sin((north2 - north) / 2) ** 2 + cos(north) * cos(north2) * sin((east2 - east) / 2) ** 2
        yield Offer(place, station.name, 2 * 6371 * asin(sqrt(min(haversine, 1))))


job = sb.Job("nearest_station")
job.source("stations", Station).flat_map(offers).sum_by_key(
    "nearest", key="place", values={"station": sb.MinBy("station", by="km"), "km": sb.Min("km")}
)
