"""`archive`: copies a topic to Parquet files, each record exactly once."""
