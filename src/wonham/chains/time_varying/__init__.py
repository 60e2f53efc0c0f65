"""Chains with a matrix for each row."""
