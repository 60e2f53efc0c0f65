"""A calculation written out, with the numbers put into the formulas."""
