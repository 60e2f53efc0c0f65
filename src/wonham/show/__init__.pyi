from .cards import facts_card, model_card, result_card, result_text, table_card, text_table
from .diagram import Diagram
from .document import Table, printable
from .explain.explanation import FORMATS, SUBJECTS, Explanation, explanation_of
from .plot.estimates import plot_effect, plot_prevalence
from .plot.learning import plot_history, plot_selection
from .plot.picture import Picture
from .plot.series import plot_forecast, plot_jumps, plot_paths, plot_series
from .plot.views import PLOT_KINDS, plot_model, plot_path
from .render.text import as_text
from .report import Report

__all__ = [
    "FORMATS",
    "PLOT_KINDS",
    "SUBJECTS",
    "Diagram",
    "Explanation",
    "Picture",
    "Report",
    "Table",
    "as_text",
    "explanation_of",
    "facts_card",
    "model_card",
    "plot_effect",
    "plot_forecast",
    "plot_history",
    "plot_jumps",
    "plot_model",
    "plot_path",
    "plot_paths",
    "plot_prevalence",
    "plot_selection",
    "plot_series",
    "printable",
    "result_card",
    "result_text",
    "table_card",
    "text_table",
]
