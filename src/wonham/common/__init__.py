"""What every room may use: array types, names, and documents on disk."""
