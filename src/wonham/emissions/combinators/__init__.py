"""Emissions that are made of other emissions."""
