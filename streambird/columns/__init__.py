"""Buffers, groups and item encodings: the work on whole columns that values, formats and Kafka all use."""
