"""A job as plain data (periods, streams, tables), and the one fold that every runner calls."""
