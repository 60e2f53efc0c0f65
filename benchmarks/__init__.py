"""Timings beside other libraries. `python -m benchmarks` runs them and writes docs/benchmarks.md."""
