"""MapReduce over files and over objects in memory: `run` and `backfill`."""
