"""What the verbs return. The classes of fits and displays live in higher rooms, and users find them here too."""

lazy from wonham.learn import (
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
lazy from wonham.results.alarms import Alarm, calibrated_alarm, load_alarm
lazy from wonham.results.alignments import BETWEEN, Aligned, Alignment
lazy from wonham.results.base import channel_columns, checked_levels, copy_in_background, with_unique_names
lazy from wonham.results.fleet import Streams, load_stream
lazy from wonham.results.forecasts import Forecast, forecast
lazy from wonham.results.partitioned import FilteredPartitions, PathPartitions, SmoothedPartitions, step_frames
lazy from wonham.results.paths import Path, Paths, best_paths, sample_paths
lazy from wonham.results.predictions import Predictive
lazy from wonham.results.probabilities import Filtered, Smoothed
lazy from wonham.results.pseudo_residuals import residuals
lazy from wonham.results.segments import Segment, segment_bounds
lazy from wonham.results.simulation import JumpPath, Simulation, simulate
lazy from wonham.results.stream import Stream, rule_of
lazy from wonham.results.verbs import infer, log_likelihood
lazy from wonham.results.waits import States, Wait, wait_from_start
lazy from wonham.selection import Selection
lazy from wonham.show import Diagram, Explanation, Picture, Report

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
    "channel_columns",
    "checked_levels",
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
    "simulate",
    "step_frames",
    "wait_from_start",
    "with_unique_names",
]
