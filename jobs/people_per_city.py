"""People in each city, where a person has only a postcode: a join with a small table, and then a count.

streambird run jobs/people_per_city.py people=people.csv postcodes=postcodes.csv
"""

from dataclasses import dataclass

import streambird as sb


@dataclass
class Person:
    name: str
    postcode: str


@dataclass
class Postcode:
    code: str
    city: str


job = sb.Job("people_per_city")
people = job.source("people", Person).lookup("postcodes", Postcode, on={"postcode": "code"})
people.sum_by_key("cities", key="city", values={"people": sb.Count()})
