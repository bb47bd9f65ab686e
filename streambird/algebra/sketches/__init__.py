"""Values that trade a stated error for a bounded size, and the histogram, which is stored as they are."""
