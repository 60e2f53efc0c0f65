"""The pictures of a model with its data, by name."""

from typing import Any

from wonham.common.names import listed
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.checks import in_stored_order
from wonham.show.plot.densities import densities
from wonham.show.plot.diagram import diagram
from wonham.show.plot.fan import fan
from wonham.show.plot.learning import comparison, history
from wonham.show.plot.picture import Picture
from wonham.show.plot.series import bundle, jumps, series
from wonham.show.plot.timeline import window
from wonham.show.plot.trellis import holds, trellis

KINDS = ("series", "trellis", "densities", "residuals", "diagram")
SERIES_TITLE = "The likeliest path, and each state's probability given all the data"


def view(model: Any, given: Any, kind: str | None, rows: slice | None, channels: Any) -> Picture:
    """`model` is an `HMM`."""
    process, kind = model._process, kind or ("diagram" if given is None else "series")
    if kind not in KINDS:
        raise ModelError(f"kind is {kind!r:.60}; it must be one of {listed(KINDS)}.")
    if rows is not None and kind not in ("series", "trellis"):
        raise ModelError(f"rows= (--rows) chooses a part of the series or the trellis, not of the {kind}.")
    if kind == "diagram":
        return diagram(process)
    if given is None:
        if kind != "densities":
            raise ModelError(f"A picture of the {kind} needs data. The model alone has its 'diagram' and 'densities'.")
        return densities(process, None, None, channels)
    data: Data = process.observed(given)
    window(data, rows)
    if kind == "residuals":
        from wonham.show.plot.residuals import residual_checks

        return residual_checks(process, data, model.residuals(data), channels)
    laws = in_stored_order(data, model.smooth(data).probabilities)
    if kind == "densities":
        return densities(process, data, laws, channels)
    path = in_stored_order(data, model.viterbi(data).indices)
    if kind == "trellis":
        return trellis(process, data, path, laws, rows, channels)
    return series(process, data, SERIES_TITLE, path=path, laws=laws, rows=rows, channels=channels)


def plot_series(process: Process, data: Data, title: str, *, probabilities: Any = None, **options: Any) -> Picture:
    return series(process, data, title, laws=probabilities, **options)


def plot_path(
    process: Process, data: Data, path: Any, smoothed: Any, kind: str | None, rows: slice | None, channels: Any
) -> Picture:
    if kind not in (None, "series", "trellis"):
        raise ModelError(f"kind is {kind!r:.60}; it must be 'series' or 'trellis'.")
    if kind == "series" or (kind is None and not (holds(process, data) and data.n_sequences == 1)):
        return series(process, data, "The path", path=path, rows=rows, channels=channels)
    return trellis(process, data, path, smoothed(), rows, channels)


PLOT_KINDS, plot_model, plot_paths, plot_jumps = KINDS, view, bundle, jumps
plot_forecast, plot_history, plot_selection = fan, history, comparison
