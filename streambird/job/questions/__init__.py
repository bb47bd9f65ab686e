"""This package defines what a reader asks of a table, and how sums become the rows of the answer."""
