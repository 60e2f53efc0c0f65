"""The `wonham` command. The modules that load NumPy are imported when a command first uses them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
