"""For each word, the files that have it, those that use it most first.

streambird run jobs/inverted_index.py books/ --format jsonl
"""

import polars as pl

import streambird as sb


def by_frequency(counts: dict[str, int]) -> list[str]:
    return sorted(counts, key=lambda file: (-counts[file], file))


job = sb.Job("inverted_index")
lines = job.source("documents", sb.Line)
words = lines.with_columns(word=pl.col("line").str.to_lowercase().str.extract_all(r"\w+")).explode("word")
words.sum_by_key("index", key="word", values={"files": sb.CountBy("file").then(by_frequency)})
