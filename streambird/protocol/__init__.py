"""The rules that keep any store exact: commit, swap, seam, expiry and the stored definition."""
