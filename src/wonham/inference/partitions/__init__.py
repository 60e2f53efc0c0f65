"""Recursions over data in partitions: one map, a check of what crosses between them, and one sum."""
