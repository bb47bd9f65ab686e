"""Live through many seeded operators' lives, and check every answer against a plain loop after each step."""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from streambird import pools
from tests.chaos.report import table
from tests.life.run import KINDS, run_all

parser = argparse.ArgumentParser("python -m tests.life", description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="the first seed")
parser.add_argument("--seeds", type=int, default=20, help="how many, for each kind of input")
parser.add_argument("--steps", type=int, default=25, help="in each life")
parser.add_argument("--kind", choices=KINDS, action="append", help="default: all")
parser.add_argument("--only", nargs="+", metavar="STEP", help="take only these steps, and append")
options = parser.parse_args()
if options.seeds < 1:
    parser.error("--seeds must be at least 1")

seeds = range(options.seed, options.seed + options.seeds)
processes = min(pools.cores(), len(seeds), 4)  # Each starts its own servers, hence the limit.
live = partial(run_all, options.kind or list(KINDS), steps=options.steps, only=options.only)
with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
    checked = sum(pool.map(live, [seeds[first::processes] for first in range(processes)]), Counter())
table(["Figure", "In all"], sorted(checked.items()))
