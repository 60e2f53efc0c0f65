"""Alignment: thin layers that turn transcripts, or a caller's own weights, into chains for the engine."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
