"""A fuzzer for the kernels that read what any producer sends: JSON, times, lines and Kafka's records.

A target is a pair of functions. `generate(rng)` makes an input, a list of byte strings. `check(input)` runs the
compiled kernels on it, asserts that they agree with Python's own parser, and returns how many of its items were valid.
`guards.py` puts every array of every call against a page that cannot be touched, so one byte too far is a fault.
"""
