"""Measures the count beside other stream processors. See `python -m benchmarks.peers --help`."""
