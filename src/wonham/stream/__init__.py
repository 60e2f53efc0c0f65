"""The filter for a live feed."""

from wonham.stream.stream import Stream, load_stream

__all__ = ["Stream", "load_stream"]
