"""Reads a job's answers from a store, and says how far they can be trusted."""
