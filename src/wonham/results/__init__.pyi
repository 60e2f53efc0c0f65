from .alarms import Alarm, calibrated_alarm, load_alarm
from .alignments import BETWEEN, Aligned, Alignment
from .base import copy_in_background, show, with_unique_names
from .fleet import Streams, load_stream
from .forecasts import Forecast, forecast
from .others import (
    Bootstrap,
    Comparison,
    Covariance,
    Derived,
    Diagram,
    Explanation,
    Fit,
    Fits,
    GibbsFit,
    Interval,
    OnlineFit,
    Picture,
    Report,
    Results,
    Selection,
    VariationalFit,
    WalkForward,
)
from .partitioned import FilteredPartitions, PathPartitions, SmoothedPartitions, step_frames
from .paths import Path, Paths, best_paths, sample_paths
from .predictions import Predictive
from .probabilities import Filtered, Smoothed
from .pseudo_residuals import residuals
from .segments import Segment, segment_bounds
from .simulation import JumpPath, Simulation, simulate
from .stream import Stream, rule_of
from .verbs import infer, log_likelihood
from .waits import States, Wait, wait_from_start

__all__ = [
    "BETWEEN",
    "Alarm",
    "Aligned",
    "Alignment",
    "Bootstrap",
    "Comparison",
    "Covariance",
    "Derived",
    "Diagram",
    "Explanation",
    "Filtered",
    "FilteredPartitions",
    "Fit",
    "Fits",
    "Forecast",
    "GibbsFit",
    "Interval",
    "JumpPath",
    "OnlineFit",
    "Path",
    "PathPartitions",
    "Paths",
    "Picture",
    "Predictive",
    "Report",
    "Results",
    "Segment",
    "Selection",
    "Simulation",
    "Smoothed",
    "SmoothedPartitions",
    "States",
    "Stream",
    "Streams",
    "VariationalFit",
    "Wait",
    "WalkForward",
    "best_paths",
    "calibrated_alarm",
    "copy_in_background",
    "forecast",
    "infer",
    "load_alarm",
    "load_stream",
    "log_likelihood",
    "residuals",
    "rule_of",
    "sample_paths",
    "segment_bounds",
    "show",
    "simulate",
    "step_frames",
    "wait_from_start",
    "with_unique_names",
]
