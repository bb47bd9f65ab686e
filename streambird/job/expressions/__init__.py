"""Checks the Polars expressions of a job, so that each gives one repeatable result for each row."""
