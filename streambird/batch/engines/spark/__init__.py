"""Runs a job on Apache Spark. The tasks are the local engine's own map and reduce, and Spark does the shuffle."""
