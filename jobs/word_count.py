"""How often each word comes.

streambird run jobs/word_count.py book.txt --top 10
"""

import polars as pl

import streambird as sb

job = sb.Job("word_count")
lines = job.source("text", sb.Line)
words = lines.with_columns(word=pl.col("line").str.to_lowercase().str.extract_all(r"\w+")).explode("word")
words.sum_by_key("words", key="word", values={"count": sb.Count()})
