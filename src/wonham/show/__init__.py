"""Tables, pictures, diagrams, explanations and reports."""

lazy from wonham.show.cards import facts_card, model_card, result_card, result_text, table_card, text_table
lazy from wonham.show.diagram import Diagram
lazy from wonham.show.document import Table, printable
lazy from wonham.show.explain.explanation import FORMATS, SUBJECTS, Explanation, explanation_of
lazy from wonham.show.plot.estimates import plot_effect, plot_prevalence
lazy from wonham.show.plot.learning import plot_history, plot_selection
lazy from wonham.show.plot.picture import Picture
lazy from wonham.show.plot.series import plot_forecast, plot_jumps, plot_paths, plot_series
lazy from wonham.show.plot.views import PLOT_KINDS, plot_model, plot_path
lazy from wonham.show.render.text import as_text
lazy from wonham.show.report import Report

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
