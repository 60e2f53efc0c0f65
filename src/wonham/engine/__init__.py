"""Arrays in, arrays out: the recursions, which know no family and no name. See docs/architecture.md."""
