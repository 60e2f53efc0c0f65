"""The filter for a live feed."""
