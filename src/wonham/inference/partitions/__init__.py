"""Recursions over data in partitions: run them all at once, check what crosses between them, and add up."""
