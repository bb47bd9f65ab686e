"""Drives the real commit, backfill, compaction, expiry and read code through faults that a seed decides."""
