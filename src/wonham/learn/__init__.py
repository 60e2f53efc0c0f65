"""Learning a model from data: climbing from one start, searching among many, and judging the result."""
