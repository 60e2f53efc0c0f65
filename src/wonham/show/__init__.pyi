from .cards import facts_card, model_card, result_card, result_text, table_card, text_table
from .channels import channel_names, families_of
from .diagram import Diagram
from .explain.explanation import FORMATS, SUBJECTS, Explanation, explanation_of
from .plot.fan import fan
from .plot.learning import comparison, history
from .plot.picture import Picture
from .plot.series import bundle, jumps, series
from .plot.views import (
    PLOT_KINDS,
    plot_forecast,
    plot_history,
    plot_jumps,
    plot_model,
    plot_path,
    plot_paths,
    plot_selection,
    plot_series,
    view,
)
from .report import Report
from .tables import printable, table
from .words import spelt_times

__all__ = [
    "FORMATS",
    "PLOT_KINDS",
    "SUBJECTS",
    "Diagram",
    "Explanation",
    "Picture",
    "Report",
    "bundle",
    "channel_names",
    "comparison",
    "explanation_of",
    "facts_card",
    "families_of",
    "fan",
    "history",
    "jumps",
    "model_card",
    "plot_forecast",
    "plot_history",
    "plot_jumps",
    "plot_model",
    "plot_path",
    "plot_paths",
    "plot_selection",
    "plot_series",
    "printable",
    "result_card",
    "result_text",
    "series",
    "spelt_times",
    "table",
    "table_card",
    "text_table",
    "view",
]
