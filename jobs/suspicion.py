"""A suspicion score for each address, from the list of paths that it asked for.

`Collect(x).then(fn)` is the classic reducer: `fn` sees a key's items in the order of their events.

streambird run jobs/suspicion.py access.log --top 10 --sort score
"""

from itertools import pairwise

import streambird as sb

PROBES = ("wp-login", "wp-admin", "phpmyadmin", "/administrator", "/.env", "/.git", "../")


def score(paths: list[str]) -> int:
    """Ten for each probe of a well-known weak spot, and one for asking for the same path twice running."""
    probes = sum(any(probe in path.lower() for probe in PROBES) for path in paths)
    return 10 * probes + sum(first == second for first, second in pairwise(paths))


job = sb.Job("suspicion")
job.source("requests", sb.Request, time="time").sum_by_key(
    "addresses", key="ip", values={"requests": sb.Count(), "score": sb.Collect("path", limit=1000).then(score)}
)
