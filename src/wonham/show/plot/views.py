"""The choice of a picture by its name, for a model with its data and for a path."""

from collections.abc import Callable
from typing import Any

from wonham.common.arrays import FloatArray, IntArray
from wonham.common.names import listed
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.channels import in_stored_order
from wonham.show.plot.diagnostics import plot_densities, plot_residuals
from wonham.show.plot.picture import Picture
from wonham.show.plot.series import plot_series
from wonham.show.plot.state_graph import plot_diagram
from wonham.show.plot.timeline import chosen_rows
from wonham.show.plot.trellis import fits_trellis, plot_trellis

PLOT_KINDS = ("series", "trellis", "densities", "residuals", "diagram")
SERIES_TITLE = "The likeliest path, and each state's probability given all the data"


def plot_model(model: Any, observations: Any, kind: str | None, rows: slice | None, channels: Any) -> Picture:
    """Draw one of `PLOT_KINDS` for an `HMM`. The default is the series if there is data, and otherwise the diagram."""
    process, kind = model._process, kind or ("diagram" if observations is None else "series")
    if kind not in PLOT_KINDS:
        raise ModelError(f"kind is {kind!r:.60}; it must be one of {listed(PLOT_KINDS)}.")
    if rows is not None and kind not in ("series", "trellis"):
        raise ModelError(f"rows= (--rows) chooses a part of the series or the trellis, not of the {kind}.")
    if kind == "diagram":
        return plot_diagram(process)
    if observations is None:
        if kind != "densities":
            raise ModelError(f"A picture of the {kind} needs data. The model alone has its 'diagram' and 'densities'.")
        return plot_densities(process, None, None, channels)
    data: Data = process.observed(observations)
    chosen_rows(data, rows)  # to refuse a bad choice before the work is done
    if kind == "residuals":
        return plot_residuals(process, data, model.residuals(data), channels)
    smoothed = in_stored_order(data, model.smooth(data).probabilities)
    if kind == "densities":
        return plot_densities(process, data, smoothed, channels)
    path = in_stored_order(data, model.viterbi(data).indices)
    if kind == "trellis":
        return plot_trellis(process, data, path, smoothed, rows, channels)
    return plot_series(process, data, SERIES_TITLE, path=path, probabilities=smoothed, rows=rows, channels=channels)


def plot_path(
    process: Process,
    data: Data,
    path: IntArray,
    smoothed: Callable[[], FloatArray],
    kind: str | None,
    rows: slice | None,
    channels: Any,
) -> Picture:
    """Draw a path's series or its trellis, which is the default for one short sequence and alone calls `smoothed`."""
    if kind not in (None, "series", "trellis"):
        raise ModelError(f"kind is {kind!r:.60}; it must be 'series' or 'trellis'.")
    if kind == "series" or (kind is None and not (fits_trellis(process, data) and data.n_sequences == 1)):
        return plot_series(process, data, "The path", path=path, rows=rows, channels=channels)
    return plot_trellis(process, data, path, smoothed(), rows, channels)
