"""The built-in distributions, one to a file."""
