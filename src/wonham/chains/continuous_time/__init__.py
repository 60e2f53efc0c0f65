"""Chains in continuous time: from rates to a matrix for each gap, and back."""
