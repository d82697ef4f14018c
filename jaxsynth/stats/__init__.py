"""Pure array mathematics. NaN marks a missing value throughout."""
