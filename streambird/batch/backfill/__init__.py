"""`backfill` decides which batches are due, recomputes them and publishes them."""
