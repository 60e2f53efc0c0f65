"""`HMM.explain`, and what it returns."""

from collections.abc import Callable, Iterable
from pathlib import Path

from wonham.common.arrays import Immutable
from wonham.common.documents import PathLike, write_atomically
from wonham.common.names import listed
from wonham.common.schema import suggestion
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.inference import Process, exactness
from wonham.parameters import whole_number
from wonham.show.explain import passes
from wonham.show.explain.baum_welch import baum_welch
from wonham.show.explain.case import Case
from wonham.show.explain.document import Block
from wonham.show.explain.figures import Figures
from wonham.show.explain.filtering import filter_
from wonham.show.explain.html import as_html
from wonham.show.explain.latex import as_latex
from wonham.show.explain.plain import as_markdown, as_text
from wonham.show.explain.viterbi import viterbi

MOST_STATES, MOST_ROWS, MOST_STEPS, MOST_DIGITS = 16, 100_000, 100, 10
SUBJECTS: dict[str, Callable[[Case], Iterable[Block]]] = {
    "filter": filter_,
    "forward": passes.forward,
    "backward": passes.backward,
    "smooth": passes.smooth,
    "viterbi": viterbi,
    "baum-welch": baum_welch,
}
FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex", ".html": "html"}
_WHOLE_UP_TO = 12  # steps; of more, the first three and the last two are shown


class Explanation(Immutable):
    """Prints as text, and shows as HTML in a notebook."""

    _blocks: tuple[Block, ...]

    def __init__(self, blocks: Iterable[Block]) -> None:
        vars(self).update(_blocks=tuple(blocks))

    def to_text(self) -> str:
        return as_text(self._blocks)

    def to_markdown(self) -> str:
        return as_markdown(self._blocks)

    def to_latex(self, *, standalone: bool = True) -> str:
        """A whole document, or a part for one that loads amsmath and longtable."""
        return as_latex(self._blocks, standalone)

    def to_html(self, *, standalone: bool = True) -> str:
        """A whole page, or a part of one."""
        return as_html(self._blocks, standalone)

    def save(self, path: PathLike) -> None:
        """Write a .txt, .md, .tex or .html file, whole or not at all."""
        if (kind := FORMATS.get(Path(path).suffix.lower())) is None:
            raise ModelError(f"The name of an explanation's file must end in {listed(list(FORMATS))}; {path} does not.")
        with write_atomically(path) as file:
            file.write(f"{getattr(self, f'to_{kind}')()}\n".encode())

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html(standalone=False)


def explanation_of(
    process: Process, data: Data, of: str, steps: int | Iterable[int] | None, digits: int
) -> Explanation:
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
    process = exactness.suited(process, data, exactness.of_best_path if subject is viterbi else exactness.of_filter)
    case = Case(process, data, _shown(steps, data.n_rows), figures)
    if case.chain.states > MOST_STATES:
        stages = ", counting their stages" * (case.chain.owners is not None)
        raise ModelError(
            f"An explanation takes up to {MOST_STATES} states, and the model has {case.chain.states}{stages}."
        )
    process.require_possible(data, process.log_likelihoods(data))
    return Explanation(subject(case))


def _shown(steps: int | Iterable[int] | None, rows: int) -> list[int]:
    """Rows, from steps that count from 1."""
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
