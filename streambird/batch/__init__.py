"""The batch layer runs a job as MapReduce over files or objects in memory, for `run` and `backfill`."""
