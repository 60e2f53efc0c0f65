"""`HMM.explain`, and what it returns."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from wonham.common.arrays import Immutable
from wonham.common.documents import PathLike, write_atomically
from wonham.common.names import listed
from wonham.common.pickling import Pickled
from wonham.common.schema import suggestion
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.inference import Process, refined
from wonham.parameters import whole_number
from wonham.show.document import Block, from_builtins, to_builtins
from wonham.show.explain import forward_backward
from wonham.show.explain.baum_welch import baum_welch
from wonham.show.explain.calculation import Calculation
from wonham.show.explain.notation import Figures
from wonham.show.explain.viterbi import viterbi
from wonham.show.render.html import as_html, as_page
from wonham.show.render.latex import as_latex
from wonham.show.render.markdown import as_markdown
from wonham.show.render.text import as_text

MOST_STATES, MOST_ROWS, MOST_STEPS, MOST_DIGITS = 16, 100_000, 100, 10
SUBJECTS: dict[str, Callable[[Calculation], Iterable[Block]]] = {
    "filter": forward_backward.filter_,
    "forward": forward_backward.forward,
    "backward": forward_backward.backward,
    "smooth": forward_backward.smooth,
    "viterbi": viterbi,
    "baum-welch": baum_welch,
}
FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html"}
_WHOLE_UP_TO = 12  # steps; of more, the first three and the last two are shown
_STYLE = """
:root { color-scheme: light dark }
body { font-family: system-ui, sans-serif; line-height: 1.5; max-width: 56em; margin: 2em auto; padding: 0 1em }
"""


class Explanation(Pickled, Immutable):
    """A calculation written out with its numbers, as `HMM.explain` returns it.

    It prints as text and shows as HTML in a notebook. Its methods give Markdown and LaTeX too.

    Examples
    --------
    >>> weather = wh.load("examples/weather.toml")
    >>> print(weather.explain(["dirty", "clean"]))  # doctest: +ELLIPSIS
    The filter
    ==========
    ...
    The estimate is rainy, with probability 0.59259.
    ...
    """

    _kind = "Explanation"
    _blocks: tuple[Block, ...]

    def __init__(self, blocks: Iterable[Block]) -> None:
        vars(self).update(_blocks=tuple(blocks))

    def to_text(self) -> str:
        """Write the explanation as plain text.

        Returns
        -------
        str
            What `print` shows, with Unicode subscripts and Greek letters.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> explanation = weather.explain(["dirty", "clean"])
        >>> explanation.to_text().splitlines()[0]
        'The filter'
        """
        return as_text(self._blocks, indent="    ")

    def to_markdown(self) -> str:
        """Write the explanation as Markdown.

        Returns
        -------
        str
            Markdown with tables as on GitHub, and with the formulas in code blocks.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> explanation = weather.explain(["dirty", "clean"])
        >>> explanation.to_markdown().splitlines()[0]
        '# The filter'
        """
        return as_markdown(self._blocks)

    def to_latex(self, *, standalone: bool = True) -> str:
        r"""Write the explanation as LaTeX.

        Parameters
        ----------
        standalone : bool, default True
            Whether to write a whole document, or a part for one that loads amsmath and longtable.

        Returns
        -------
        str
            The source. It needs xelatex if a name has letters beyond Latin-1.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> explanation = weather.explain(["dirty", "clean"])
        >>> print(explanation.to_latex(standalone=False).splitlines()[0])
        \section*{The filter}
        """
        return as_latex(self._blocks, standalone)

    def to_html(self, *, standalone: bool = True) -> str:
        """Write the explanation as HTML that needs no script.

        Parameters
        ----------
        standalone : bool, default True
            Whether to write a whole page, or a part to put in another.

        Returns
        -------
        str
            The HTML.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> explanation = weather.explain(["dirty", "clean"])
        >>> explanation.to_html().splitlines()[0]
        '<!doctype html>'
        """
        return as_page(self._blocks, _STYLE) if standalone else as_html(self._blocks)

    def save(self, path: PathLike) -> None:
        """Write the explanation to a file, whole or not at all.

        Parameters
        ----------
        path : str or path
            The file. Its extension chooses the format: .txt, .md, .tex or .html.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> explanation = weather.explain(["dirty", "clean"])
        >>> explanation.save("filter.md")
        """
        if (kind := FORMATS.get(Path(path).suffix.lower())) is None:
            raise ModelError(f"The name of an explanation's file must end in {listed(list(FORMATS))}; {path} does not.")
        with write_atomically(path) as file:
            file.write(f"{getattr(self, f'to_{kind}')()}\n".encode())

    def _document(self) -> dict[str, Any]:
        return {"blocks": to_builtins(self._blocks)}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(from_builtins(document["blocks"]))

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html(standalone=False)


def explanation_of(
    process: Process, data: Data, of: str, steps: int | Iterable[int] | None, digits: int
) -> Explanation:
    """Check the arguments of `HMM.explain`, and write the calculation out."""
    if (subject := SUBJECTS.get(str(of).lower().replace("_", "-"))) is None:
        raise ModelError(f"of is {of!r:.60}.{suggestion(str(of), SUBJECTS)}")
    figures = Figures(whole_number(digits, "digits", 2, MOST_DIGITS))
    if data.n_sequences != 1:
        raise DataError(
            f"An explanation follows one sequence, not {data.n_sequences}. Choose with data[i] (--sequence)."
        )
    if not 0 < data.n_rows <= MOST_ROWS:
        raise DataError(f"An explanation takes from 1 to {MOST_ROWS:,} rows, and the data has {data.n_rows:,}.")
    data = data.replaced(weights=None)
    process = refined(process, data, "path" if subject is viterbi else "filtered")
    calc = Calculation(process, data, _shown(steps, data.n_rows), figures)
    if calc.chain.pattern.emitting < calc.chain.states:
        raise ModelError("An explanation cannot follow a Graph through its silent nodes.")
    if subject is baum_welch and process.dynamics.has_own_start:
        raise ModelError(f"Baum-Welch cannot be written out for a {type(process.dynamics).__name__} chain.")
    if calc.chain.states > MOST_STATES:
        stages = ", counting their stages" * (calc.chain.owners is not None)
        raise ModelError(
            f"An explanation takes up to {MOST_STATES} states, and the model has {calc.chain.states}{stages}."
        )
    process.require_possible(data, process.log_likelihoods(data))
    return Explanation(subject(calc))


def _shown(steps: int | Iterable[int] | None, rows: int) -> list[int]:
    """Return the rows to write out, from a user's steps, which count from 1."""
    if steps is None:
        return list(range(rows)) if rows <= _WHOLE_UP_TO else [0, 1, 2, rows - 2, rows - 1]
    chosen = set()
    for step in steps if isinstance(steps, Iterable) else [steps]:
        chosen.add(whole_number(step, "A step", 1, rows) - 1)
        if len(chosen) > MOST_STEPS:
            raise ModelError(
                f"An explanation writes out at most {MOST_STEPS} steps. Choose fewer with steps= (--steps)."
            )
    if not chosen:
        raise ModelError("steps is empty; it must name at least one step, counting from 1.")
    return sorted(chosen)
