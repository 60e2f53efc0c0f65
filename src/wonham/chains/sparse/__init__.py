"""Chains of which only the possible moves are held."""
