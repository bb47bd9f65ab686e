"""Which words share a line with each word, as stripes: a key is a word, and its value counts its neighbours.

streambird run jobs/cooccurrence.py book.txt --format jsonl
"""

import polars as pl

import streambird as sb

words = pl.col("line").str.to_lowercase().str.extract_all(r"\w+").list.unique()

job = sb.Job("cooccurrence")
pairs = job.source("text", sb.Line).with_columns(word=words, other=words).explode("word").explode("other")
pairs.filter(pl.col("word") != pl.col("other")).sum_by_key("stripes", key="word", values={"with": sb.CountBy("other")})
