"""Live through many seeded operators' lives, and check every answer against a plain loop after each step."""

import argparse
from collections import Counter

from tests.chaos.report import table
from tests.life.run import KINDS, run
from tests.services import kafka_server

parser = argparse.ArgumentParser("python -m tests.life", description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="the first seed")
parser.add_argument("--seeds", type=int, default=20, help="how many, for each kind of input")
parser.add_argument("--steps", type=int, default=25, help="in each life")
parser.add_argument("--kind", choices=KINDS, action="append", help="default: all")
parser.add_argument("--only", nargs="+", metavar="STEP", help="take only these steps, and append")
options = parser.parse_args()

checked = Counter()
with kafka_server() as kafka:
    for seed in range(options.seed, options.seed + options.seeds):
        for kind in options.kind or KINDS:
            checked += run(kind, seed, options.steps, kafka, options.only)
            checked["lives"] += 1
            print(f"{kind} life {seed} kept the law", flush=True)
table(["Figure", "In all"], sorted(checked.items()))
