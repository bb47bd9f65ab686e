"""`python -m tests.kernels.fuzz` runs the fuzzer, and exits with 1 and the input if a kernel faults or is wrong."""

import argparse
import random
import sys

from tests.kernels.fuzz.run import TARGETS, fuzz

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.kernels.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="stop after this long (default: 600)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="(default: a random one)")
    parser.add_argument("--first", type=int, default=0, help="start at the case of this number")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="stop after this many cases of each target")
    parser.add_argument("--target", action="append", choices=TARGETS, help="run only this target; may be repeated")
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    cases = range(options.first, options.first + options.cases)
    sys.exit(fuzz(options.target or list(TARGETS), options.seed, cases, options.seconds))
