"""A model with its data: one picture chosen by name, or all of them as the sections of a report."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import listed
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.results import segment_bounds
from wonham.show.cards import MOST_STATES, card_table, model_tables, state_cells
from wonham.show.channels import autocorrelations, channels_of, residual_columns
from wonham.show.document import Card, Heading, HtmlBlock, Image, Paragraph, Table, printable
from wonham.show.plot.diagnostics import plot_densities, plot_residuals
from wonham.show.plot.picture import Picture
from wonham.show.plot.series import plot_series
from wonham.show.plot.state_graph import plot_diagram
from wonham.show.plot.timeline import chosen_rows, spelt_locally, zone_of
from wonham.show.plot.trellis import fits_trellis, plot_trellis

PLOT_KINDS = ("series", "trellis", "densities", "residuals", "diagram")
SERIES_TITLE = "The likeliest path, and each state's probability given all the data"
_MOST_SEGMENTS, _MOST_SURPRISES, _MOST_CHANNELS, _DPI = 50, 5, 12, 150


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
    smoothed = data.in_stored_order(model.smooth(data).probabilities, "probabilities")
    if kind == "densities":
        return plot_densities(process, data, smoothed, channels)
    path = data.in_stored_order(model.viterbi(data).indices, "states")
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


class ReportSections:
    """What a report says about an `HMM` and its data. Its size does not grow with the data."""

    def __init__(self, model: Any, data: Data, fit: Any = None) -> None:
        chosen_rows(data, None)  # to refuse data with no rows
        self.model, self.process, self.data, self.fit = model, model._process, data, fit
        self.smoothed, self.best = model.smooth(data), model.viterbi(data)
        self.probabilities: FloatArray = data.in_stored_order(self.smoothed.probabilities, "probabilities")
        self.path: IntArray = data.in_stored_order(self.best.indices, "states")

    def blocks(self) -> Iterator[HtmlBlock]:
        """Yield the whole report but for its title."""
        process, data, path, smoothed = self.process, self.data, self.path, self.probabilities
        yield Card("", [self._facts()])
        yield Heading("Model")
        yield _image("The state diagram", plot_diagram, process)
        yield Card("", model_tables(process))
        if self.fit is not None:
            yield Heading("Estimates")
            yield from self._estimates()
        yield Heading("States")
        yield _image(SERIES_TITLE, partial(plot_series, path=path, probabilities=smoothed), process, data, SERIES_TITLE)
        if fits_trellis(process, data):
            yield _image("The trellis", plot_trellis, process, data, path, smoothed)
        yield Heading("Segments")
        yield from self._segments()
        yield Heading("Distributions")
        yield _image("Each state's distribution, and the data", plot_densities, process, data, smoothed)
        yield Heading("Diagnostics")
        yield from self._diagnostics()

    def _facts(self) -> Table:
        facts = {
            "states": f"{len(self.process.states):,}",
            "steps": f"{self.data.n_rows:,}",
            "sequences": f"{self.data.n_sequences:,}",
            "log-likelihood": f"{self.smoothed.log_likelihood:,.3f}",
            "log-probability of the likeliest path": f"{self.best.log_probability:,.3f}",
        }
        return card_table([(name, [value]) for name, value in facts.items()])

    def _estimates(self) -> Iterator[HtmlBlock]:
        """Yield the fit's criteria, its estimates with their errors, and its notes."""
        facts, rows, notes = self.fit._report_contents()
        yield Card("", [card_table([(name, [value]) for name, value in facts.items() if value])])
        yield Card("", [Table(rows[0], rows[1:], is_ruled=False)])
        yield from (Paragraph(printable(note), is_note=True) for note in notes)

    def _segments(self) -> Iterator[HtmlBlock]:
        bounds, names = segment_bounds(self.data, self.path), self.process.states
        starts, lengths, states = bounds[:-1], np.diff(bounds), self.path[bounds[:-1]]
        steps, visits = (np.bincount(states, weights, len(names)) for weights in (lengths, None))
        longest = np.zeros(len(names), np.int64)
        np.maximum.at(longest, states, lengths)
        shown = np.sort(np.argsort(-steps, kind="stable")[:MOST_STATES])
        columns: list[tuple[str, Any]] = [
            ("state", state_cells(names, shown)),
            ("steps", _counts(steps[shown])),
            ("share", [f"{share:.1%}" for share in steps[shown] / self.data.n_rows]),
            ("segments", _counts(visits[shown])),
            ("mean length", steps[shown] / np.where(visits[shown], visits[shown], np.nan)),
            ("longest", _counts(longest[shown])),
        ]
        caption = "on the likeliest path" + ", the commonest states" * (len(shown) < len(names))
        yield Card("", [card_table(columns, caption)])

        kept = np.sort(_largest(lengths, _MOST_SEGMENTS))
        firsts, lasts = starts[kept], starts[kept] + lengths[kept] - 1
        certainty = [
            self.probabilities[first : last + 1, self.path[first]].mean()
            for first, last in zip(firsts, lasts, strict=True)
        ]
        columns = [
            ("state", state_cells(names, states[kept])),
            *self._sequence_column(firsts),
            ("first", self._places(firsts)),
            ("last", self._places(lasts)),
            ("length", _counts(lengths[kept])),
            ("mean probability", [f"{share:.3f}" for share in certainty]),
        ]
        caption = f"the {len(kept)} longest of {len(starts):,} segments" if len(kept) < len(starts) else "every segment"
        yield Card("", [card_table(columns, caption)])

    def _diagnostics(self) -> Iterator[HtmlBlock]:
        tables, data = [], self.data
        try:
            residuals = self.model.residuals(data)
        except ModelError as error:
            yield Paragraph(printable(error), is_note=True)
        else:
            yield _image("Residual checks", plot_residuals, self.process, data, residuals)
            tables += self._moments(residual_columns(data, residuals))
        doubtful = np.count_nonzero(np.take_along_axis(self.probabilities, self.path[:, None], 1) < 0.9) / data.n_rows
        yield Paragraph(f"At {doubtful:.1%} of the steps, the state on the likeliest path has a probability below 0.9.")
        scores = data.in_stored_order(self.model.log_likelihood(data, "step"), "log-likelihoods")
        rows = _largest(-scores, _MOST_SURPRISES)
        columns = [*self._sequence_column(rows), ("at", self._places(rows)), ("log-likelihood", scores[rows])]
        yield Card("", [*tables, card_table(columns, "the least expected steps")])

    def _moments(self, residuals: FloatArray) -> list[Table]:
        """Compare each channel's residuals with those of a right model, if any channel has enough of them."""
        rows = []
        for channel in channels_of(self.process, self.data, None, _MOST_CHANNELS)[0]:
            if len(present := (values := residuals[:, channel.position])[np.isfinite(values)]) > 2:
                beyond, (correlation,) = np.mean(abs(present) > 1.96), autocorrelations(self.data, values, 1)
                mean, std = f"{present.mean():.3f}", f"{present.std():.3f}"
                (of_squares,) = autocorrelations(self.data, values**2, 1)
                rows.append((channel.name, mean, std, f"{beyond:.1%}", f"{correlation:.3f}", f"{of_squares:.3f}"))
        names = "", "mean", "std", "beyond ±1.96", "lag-1 correlation", "of squares"
        columns = zip(*rows, ("if the model is right", "0", "1", "5%", "0", "0"), strict=True)
        return [card_table(list(zip(names, columns, strict=True)), "residuals")] if rows else []

    def _sequence_numbers(self, rows: Array) -> Array:
        return self.data.offsets.searchsorted(rows, "right") - 1

    def _sequence_column(self, rows: Array) -> list[tuple[str, Any]]:
        """Return a column that names each row's sequence, or none if there is only one sequence."""
        keys = self.data.keys or range(self.data.n_sequences)
        return [("sequence", [str(keys[at]) for at in self._sequence_numbers(rows)])] * (len(keys) > 1)

    def _places(self, rows: Array) -> list[str]:
        """Format the times of rows, or else their steps, which count from 1 in each sequence."""
        if self.data.times is None:
            return _counts(rows - self.data.offsets[self._sequence_numbers(rows)] + 1)
        return spelt_locally(self.data.times[rows], zone_of(self.data))


def _largest(values: Array, count: int) -> Array:
    """Return the indices of the largest values, in falling order."""
    places = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    return places[np.lexsort((places, -values[places]))]


def _counts(values: Array) -> list[str]:
    return [f"{value:,.0f}" for value in values]


def _image(description: str, draw: Callable[..., Picture], *arguments: Any) -> HtmlBlock:
    """Embed a picture, or a note on why there is none."""
    try:
        picture = draw(*arguments)
    except (ModelError, DataError) as error:
        return Paragraph(printable(error), is_note=True)
    return Image(description, round(picture.get_figwidth() * 106), picture.to_bytes("png", _DPI))
