"""Values that trade a stated error for a bounded size. The histogram is exact, but is stored in the same way."""
