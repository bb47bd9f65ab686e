"""Faults by the hundred on real servers: `python -m tests.chaos`, and `python -m tests.chaos.soak`."""
