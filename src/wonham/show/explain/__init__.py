"""A calculation written out, with the numbers put into the formulas."""

from wonham.show.explain.explanation import Explanation, explanation_of

__all__ = ["Explanation", "explanation_of"]
