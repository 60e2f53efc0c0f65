"""Hidden Markov models and the Wonham filter."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that `wonham --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _unpickle(kind: str, version: int, document: dict[str, object]) -> object:
    """Every pickle names this function, so it must keep its name and its place."""
    from wonham.common.pickling import restore

    return restore(kind, version, document)
