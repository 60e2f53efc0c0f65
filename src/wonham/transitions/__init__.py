"""How the hidden state moves."""

from wonham.transitions.fixed import Fixed

__all__ = ["Fixed"]
