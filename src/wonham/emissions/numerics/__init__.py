"""Arithmetic that several emissions need. It knows no emission."""
