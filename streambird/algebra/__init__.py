"""Monoids and sketches on whole columns. `value.Value` is the contract."""
