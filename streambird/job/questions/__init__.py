"""What a reader asks of a table, and how sums become the rows of its answer."""
