"""Chains whose visits have durations of their own."""
