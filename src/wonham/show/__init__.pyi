from .channels import channel_names, families_of
from .diagram import Diagram
from .explain.explanation import FORMATS, Explanation, explanation_of
from .markup import model_card
from .plot.fan import fan
from .plot.learning import comparison, history
from .plot.picture import Picture
from .plot.series import bundle, jumps, series
from .plot.views import view
from .report import Report
from .tables import printable, table
from .words import spelt_times

__all__ = [
    "FORMATS",
    "Diagram",
    "Explanation",
    "Picture",
    "Report",
    "bundle",
    "channel_names",
    "comparison",
    "explanation_of",
    "families_of",
    "fan",
    "history",
    "jumps",
    "model_card",
    "printable",
    "series",
    "spelt_times",
    "table",
    "view",
]
