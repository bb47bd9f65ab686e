"""What a backfill writes: the swap, and its records of what it did not publish."""
