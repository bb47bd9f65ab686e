"""Values that are a few exact numbers: counts, sums, means and extremes."""
