"""Documents about a model: its state diagram, and a page about it and its data."""
