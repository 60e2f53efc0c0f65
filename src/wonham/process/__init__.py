"""A model without its verbs: its parts, how they meet data, and the document that a model file holds."""

from wonham.process.core import Process, by_state, impossible, law_from, owned, weighted_total

__all__ = ["Process", "by_state", "impossible", "law_from", "owned", "weighted_total"]
