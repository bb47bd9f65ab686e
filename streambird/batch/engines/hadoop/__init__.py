"""Runs a job as the mapper, combiner and reducer of Hadoop Streaming."""
