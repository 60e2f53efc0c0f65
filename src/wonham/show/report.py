"""One self-contained HTML page about a model and its data."""

from html import escape
from typing import Any, Self

from wonham.common.arrays import Immutable
from wonham.common.documents import PathLike, write_atomically
from wonham.common.pickling import Pickled
from wonham.data import Data
from wonham.show.document import Heading, printable
from wonham.show.render.html import as_page

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem; margin-bottom: 0.2rem }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd }
img { display: block; max-width: 100%; height: auto; margin: 1rem 0 }
table { border-collapse: collapse; margin: 0.5rem 0; font-size: 0.88rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.6rem; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
th { border-bottom: 1px solid #888; font-weight: 600 }
tbody tr:nth-child(even) { background: #f5f5f5 }
caption, .note { color: #666 }
@media print { img, table { break-inside: avoid } }
"""


class Report(Pickled, Immutable):
    """One page about a model and its data, as `HMM.report` and `Fit.report` return it.

    It shows itself in a notebook, and its size does not grow with the data.

    Attributes
    ----------
    html : str
        The page, which needs no other file, no network and no script.

    Examples
    --------
    >>> weather = wh.load("examples/weather.toml")
    >>> report = weather.report(["dirty", "dirty", "clean"])
    >>> report.html.splitlines()[0]
    '<!doctype html>'
    """

    _kind = "Report"
    html: str

    def __init__(self, model: Any, data: Data, title: str, fit: Any = None) -> None:
        from wonham.show.plot.views import ReportSections  # a report that is already written needs no Matplotlib

        vars(self)["html"] = as_page([Heading(printable(title), 1), *ReportSections(model, data, fit).blocks()], _STYLE)

    def save(self, path: PathLike) -> None:
        """Write the page to a file, whole or not at all.

        Parameters
        ----------
        path : str or path
            The file.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> report = weather.report(["dirty", "dirty", "clean"])
        >>> report.save("weather.html")
        """
        with write_atomically(path) as file:
            file.write(self.html.encode())

    def _document(self) -> dict[str, Any]:
        return {"html": self.html}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        report = cls.__new__(cls)
        vars(report)["html"] = document["html"]
        return report

    def _repr_html_(self) -> str:
        """Show the page in a frame, which keeps its style apart from the notebook's."""
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width:100%;height:45em;border:0"></iframe>'

    def __repr__(self) -> str:
        return f"Report({len(self.html):,} characters of HTML)"
