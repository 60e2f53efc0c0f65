"""Fitting: the objective, EM, the search, uncertainty, and the Bayesian and online fits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
