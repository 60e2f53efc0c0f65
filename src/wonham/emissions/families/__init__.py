"""One distribution a file."""
