"""One self-contained HTML page about a model and its data. Its size does not grow with the data."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, Immutable, IntArray
from wonham.common.documents import PathLike, write_atomically
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.results import segment_bounds
from wonham.show.channels import channels_of
from wonham.show.checks import autocorrelations, in_stored_order, stored_columns
from wonham.show.markup import MOST_STATES, card, facts_card, model_tables, page, state_cells, table
from wonham.show.tables import printable

if TYPE_CHECKING:
    from wonham.show.plot.picture import Picture

MOST_SEGMENTS, _SURPRISES, _MOST_CHANNELS, _DPI = 50, 5, 12, 150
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


class Report(Immutable):
    """A page about a model and its data. Its `html` needs no other file, no network and no script."""

    html: str

    def __init__(self, model: Any, data: Data, title: str) -> None:
        """`model` is an `HMM`."""
        contents, title = _Contents(model, data), escape(printable(title))
        sections = {
            "Model": contents.model_section,
            "States": contents.states,
            "Segments": contents.segments,
            "Distributions": contents.distributions,
            "Diagnostics": contents.diagnostics,
        }
        body = "\n".join(f"<h2>{heading}</h2>\n{''.join(section())}" for heading, section in sections.items())
        vars(self)["html"] = page(title, _STYLE, f"<h1>{title}</h1>\n{contents.facts()}\n{body}")

    def save(self, path: PathLike) -> None:
        """Write the page, whole or not at all."""
        with write_atomically(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        """In a frame, which keeps its style from the notebook's."""
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width:100%;height:45em;border:0"></iframe>'

    def __repr__(self) -> str:
        return f"Report({len(self.html):,} characters of HTML)"


class _Contents:
    def __init__(self, model: Any, data: Data) -> None:
        from wonham.show.plot.timeline import times_of, window

        window(data, None)
        self.model, self.process, self.data, self.times = model, model._process, data, times_of(data)
        self.smoothed, self.best = model.smooth(data), model.viterbi(data)
        self.laws: FloatArray = in_stored_order(data, self.smoothed.probabilities)
        self.path: IntArray = in_stored_order(data, self.best.indices)

    def facts(self) -> str:
        data, total = self.data, self.smoothed.log_likelihood
        facts = {
            "states": f"{len(self.process.states):,}",
            "steps": f"{data.n_rows:,}",
            "sequences": f"{data.n_sequences:,}",
            "log-likelihood": f"{total:,.3f}",
            "log-probability of the likeliest path": f"{self.best.log_probability:,.3f}",
        }
        return facts_card("", facts)

    def model_section(self) -> Iterator[str]:
        from wonham.show.plot.diagram import diagram

        yield _image("The state diagram", diagram, self.process)
        yield card("", *model_tables(self.process))

    def states(self) -> Iterator[str]:
        from wonham.show.plot import trellis
        from wonham.show.plot.series import series
        from wonham.show.plot.views import SERIES_TITLE

        process, data = self.process, self.data
        yield _image(SERIES_TITLE, partial(series, path=self.path, laws=self.laws), process, data, SERIES_TITLE)
        if trellis.holds(process, data):
            yield _image("The trellis", trellis.trellis, process, data, self.path, self.laws)

    def segments(self) -> Iterator[str]:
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
        yield card("", table(columns, "on the likeliest path" + ", the commonest states" * (len(shown) < len(names))))

        kept = np.sort(_largest(lengths, MOST_SEGMENTS))
        firsts, lasts = starts[kept], starts[kept] + lengths[kept] - 1
        certainty = [
            self.laws[first : last + 1, self.path[first]].mean() for first, last in zip(firsts, lasts, strict=True)
        ]
        columns = [
            ("state", state_cells(names, states[kept])),
            *self._sequences(firsts),
            ("first", self._places(firsts)),
            ("last", self._places(lasts)),
            ("length", _counts(lengths[kept])),
            ("mean probability", [f"{share:.3f}" for share in certainty]),
        ]
        caption = f"the {len(kept)} longest of {len(starts):,} segments" if len(kept) < len(starts) else "every segment"
        yield card("", table(columns, caption))

    def distributions(self) -> Iterator[str]:
        from wonham.show.plot.densities import densities

        yield _image("Each state's distribution, and the data", densities, self.process, self.data, self.laws)

    def diagnostics(self) -> Iterator[str]:
        from wonham.show.plot.residuals import residual_checks

        tables, data = [], self.data
        try:
            residuals = self.model.residuals(data)
        except ModelError as error:
            yield _note(str(error))
        else:
            yield _image("Residual checks", residual_checks, self.process, data, residuals)
            tables += self._moments(stored_columns(data, residuals))
        doubtful = np.count_nonzero(np.take_along_axis(self.laws, self.path[:, None], 1) < 0.9) / data.n_rows
        yield f"<p>At {doubtful:.1%} of the steps, the state on the likeliest path has a probability below 0.9.</p>"
        scores = in_stored_order(data, self.model.log_likelihood(data, "step"))
        rows = _largest(-scores, _SURPRISES)
        columns = [*self._sequences(rows), ("at", self._places(rows)), ("log-likelihood", scores[rows])]
        yield card("", *tables, table(columns, "the least expected steps"))

    def _moments(self, residuals: FloatArray) -> list[str]:
        rows = []
        for channel in channels_of(self.process, self.data, None, _MOST_CHANNELS)[0]:
            if len(present := (values := residuals[:, channel.place])[np.isfinite(values)]) > 2:
                beyond, (memory,) = np.mean(abs(present) > 1.96), autocorrelations(self.data, values, 1)
                rows.append(
                    (channel.name, f"{present.mean():.3f}", f"{present.std():.3f}", f"{beyond:.1%}", f"{memory:.3f}")
                )
        names = "", "mean", "std", "beyond ±1.96", "lag-1 correlation"
        columns = zip(*rows, ("if the model is right", "0", "1", "5%", "0"), strict=True)
        return [table(list(zip(names, columns, strict=True)), "residuals")] if rows else []

    def _numbers(self, rows: Array) -> Array:
        return self.data.offsets.searchsorted(rows, "right") - 1

    def _sequences(self, rows: Array) -> list[tuple[str, Any]]:
        keys = self.data.keys or range(self.data.n_sequences)
        return [("sequence", [str(keys[at]) for at in self._numbers(rows)])] * (len(keys) > 1)

    def _places(self, rows: Array) -> list[str]:
        """Times, or else steps that count from 1 in each sequence."""
        from wonham.show.plot.timeline import spelt_locally, zone_of

        if self.times is None:
            return _counts(rows - self.data.offsets[self._numbers(rows)] + 1)
        return spelt_locally(self.times[rows], zone_of(self.data))


def _largest(values: Array, count: int) -> Array:
    """The places of the largest values, in falling order."""
    places = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    return places[np.lexsort((places, -values[places]))]


def _counts(values: Array) -> list[str]:
    return [f"{value:,.0f}" for value in values]


def _note(text: str) -> str:
    return f'<p class="note">{escape(printable(text))}</p>'


def _image(description: str, draw: Callable[..., "Picture"], *arguments: Any) -> str:
    """The picture, or why there is none."""
    try:
        picture = draw(*arguments)
    except (ModelError, DataError) as error:
        return _note(str(error))
    content, width = b64encode(picture.to_bytes("png", _DPI)).decode(), round(picture.get_figwidth() * 106)
    return f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{content}">'
