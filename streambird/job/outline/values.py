"""Writes a built-in value as plain data, and makes from that a value which adds and presents states in the same way."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from streambird.algebra.exact.count import Count
from streambird.algebra.exact.decayed import Decayed
from streambird.algebra.exact.extremes import Max, Min
from streambird.algebra.exact.mean import Mean
from streambird.algebra.exact.sum import Sum
from streambird.algebra.exact.variance import Variance
from streambird.algebra.lists.chosen import First, Last, MaxBy, MinBy
from streambird.algebra.lists.collect import Collect
from streambird.algebra.lists.count_by import CountBy
from streambird.algebra.lists.distinct import Distinct
from streambird.algebra.lists.largest import Largest
from streambird.algebra.lists.top_k import TopK
from streambird.algebra.sketches.bloom import Bloom
from streambird.algebra.sketches.count_min import CountMin
from streambird.algebra.sketches.histogram import Histogram
from streambird.algebra.sketches.hyperloglog import HyperLogLog
from streambird.algebra.sketches.min_hash import MinHash
from streambird.algebra.sketches.quantiles import Quantiles
from streambird.algebra.sketches.theta import Theta
from streambird.algebra.value import Value
from streambird.job.outline import dtypes

_INPUTS: dict[type[Value], tuple[str, ...]] = {
    **dict.fromkeys((Count, Sum, Mean, Variance, Min, Max, Decayed, First, Last, Collect, Distinct), ("x",)),
    **dict.fromkeys((Histogram, Quantiles, HyperLogLog, Theta, Bloom, MinHash), ("x",)),
    **dict.fromkeys((MinBy, MaxBy, Largest), ("x", "by")),
    **dict.fromkeys((CountBy, TopK, CountMin), ("x", "weight")),
}
"""For each value that can be read without the job's code, the arguments that take its inputs, in order."""

_KINDS = {kind.__name__: kind for kind in _INPUTS}


def dump(value: Value) -> dict[str, Any]:
    """Return a value's kind, input types and settings, or under `code` why only the job's code can read it."""
    if type(value) not in _INPUTS:
        return {"code": f"it is a {type(value).__name__}" + (" of the job's own" if value.user_defined else "")}
    if value.functions:
        return {"code": "it has a then() function"}
    return {"kind": type(value).__name__, "types": list(map(dtypes.dump, value.dtypes)), "settings": settings(value)}


def settings(value: Value) -> dict[str, Any]:
    """Return a value's parameters, and the settings that it uses only on reading."""
    found = dict(value.parameters())
    if isinstance(value, Quantiles):
        found["qs"] = list(map(float, value.qs.values()))
    if isinstance(value, TopK):
        found["k"] = value.k
    return found


def load(record: dict[str, Any], columns: Sequence[str]) -> Value:
    """Return the value that `dump` described, with these columns as its inputs."""
    kind, options = _KINDS[record["kind"]], dict(record["settings"])
    if kind is Decayed:
        options["half_life"] = timedelta(seconds=options["half_life"])
    return kind(**dict(zip(_INPUTS[kind], columns, strict=False)), **options)
