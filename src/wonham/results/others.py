"""The classes that fits and displays return. They live in higher rooms, and users find them here with the rest."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wonham.learn import (
        Bootstrap,
        Comparison,
        Covariance,
        Derived,
        Fit,
        Fits,
        GibbsFit,
        Interval,
        OnlineFit,
        Results,
        VariationalFit,
        WalkForward,
    )
    from wonham.selection import Selection
    from wonham.show import Diagram, Explanation, Picture, Report

__all__ = [
    "Bootstrap",
    "Comparison",
    "Covariance",
    "Derived",
    "Diagram",
    "Explanation",
    "Fit",
    "Fits",
    "GibbsFit",
    "Interval",
    "OnlineFit",
    "Picture",
    "Report",
    "Results",
    "Selection",
    "VariationalFit",
    "WalkForward",
]

_ROOMS = {
    "Bootstrap": "learn",
    "Fits": "learn",
    "Results": "learn",
    "WalkForward": "learn",
    "Comparison": "learn",
    "Covariance": "learn",
    "Derived": "learn",
    "Fit": "learn",
    "GibbsFit": "learn",
    "Interval": "learn",
    "OnlineFit": "learn",
    "VariationalFit": "learn",
    "Selection": "selection",
    "Diagram": "show",
    "Explanation": "show",
    "Picture": "show",
    "Report": "show",
}


def __getattr__(name: str) -> type:
    if name not in _ROOMS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"wonham.{_ROOMS[name]}"), name)
