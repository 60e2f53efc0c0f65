"""The exact engine: one piece at a time, vectorised across states, with unlimited range.

It serves short inputs, streams, chains that never forget their start, and the pieces that the lanes hand back.
"""
