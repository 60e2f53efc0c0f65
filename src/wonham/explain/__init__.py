"""A calculation written out, with the numbers put into the formulas."""

from wonham.explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
