"""Text in and out: JSON and TOML documents, their keys, and plain tables."""
