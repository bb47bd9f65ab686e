"""This package holds a job as plain data (periods, streams and tables), and the one fold that every runner calls."""
