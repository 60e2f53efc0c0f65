"""What the verbs return."""

from wonham.results.forecast import Forecast
from wonham.results.laws import Filtered, Smoothed
from wonham.results.paths import Path, Paths, Segment
from wonham.results.simulation import Simulation

__all__ = ["Filtered", "Forecast", "Path", "Paths", "Segment", "Simulation", "Smoothed"]
