from .base import keeping, named_apart, show
from .forecasts import Forecast, forecast
from .partitioned import FilteredPartitions, PathPartitions, SmoothedPartitions, step_frames
from .paths import Path, Paths, Segment, best_paths, sample_paths, segment_bounds
from .probabilities import Filtered, Smoothed
from .pseudo_residuals import residuals
from .simulation import JumpPath, Simulation, simulate
from .stream import Stream, load_stream
from .verbs import infer, log_likelihood

__all__ = [
    "Filtered",
    "FilteredPartitions",
    "Forecast",
    "JumpPath",
    "Path",
    "PathPartitions",
    "Paths",
    "Segment",
    "Simulation",
    "Smoothed",
    "SmoothedPartitions",
    "Stream",
    "best_paths",
    "forecast",
    "infer",
    "keeping",
    "load_stream",
    "log_likelihood",
    "named_apart",
    "residuals",
    "sample_paths",
    "segment_bounds",
    "show",
    "simulate",
    "step_frames",
]
