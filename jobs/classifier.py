"""Logistic regression by gradient descent. The gradient is a sum over the examples, so each step is one job.

python jobs/classifier.py examples.jsonl     # lines such as {"label": true, "features": {"bias": 1, "x": 0.3}}
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl

import streambird as sb


@dataclass
class Example:
    label: bool
    features: dict[str, float]


def gradient_at(weights: dict[str, float]) -> sb.Job:
    feature = pl.element().struct
    weight = feature["key"].replace_strict(weights, default=0.0, return_dtype=pl.Float64)
    margin = pl.col("features").list.eval(weight * feature["value"]).list.sum()
    error = 1 / (1 + (-margin).exp()) - pl.col("label")

    job = sb.Job("classifier")
    terms = job.source("examples", Example).with_columns(error=error).explode("features")
    terms.sum_by_key("gradient", key="key", values={"slope": sb.Sum(pl.col("error") * pl.col("value"))})
    return job


def train(examples: list[dict], steps: int = 50, rate: float = 1.0) -> dict[str, float]:
    weights: dict[str, float] = {}
    for _ in range(steps):
        slopes = sb.run(gradient_at(weights), examples)["gradient"].rows()
        weights = {name: weights.get(name, 0.0) - rate * slope / len(examples) for name, slope in slopes}
    return weights


job = gradient_at({})

if __name__ == "__main__":
    print(train([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]))
