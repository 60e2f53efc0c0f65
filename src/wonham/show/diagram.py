"""A model's state diagram: as a picture, as Graphviz's DOT and as Mermaid."""

import re
from pathlib import Path
from typing import Any, Self

from wonham.common.arrays import Immutable
from wonham.common.documents import PathLike, write_atomically
from wonham.common.pickling import Pickled
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.parameters import as_shown
from wonham.show.description import SILENT, Arrow, arrows, emission_table
from wonham.show.document import printable
from wonham.show.labels import colours, number, tint
lazy from wonham.show.plot.picture import Picture
lazy from wonham.show.plot.state_graph import plot_diagram

MOST_MOVES = 10_000
# Mermaid's default maxEdges and maxTextSize, which only the page that hosts a diagram can raise.
_MERMAID_ARROWS, _MERMAID_CHARACTERS = 500, 50_000
_TEXT_FORMATS = {"dot": "dot", "gv": "dot", "mmd": "mermaid", "mermaid": "mermaid"}
_PARAMETERS_SHOWN = 8


class Diagram(Pickled, Immutable):
    """A model's states and the moves between them, as `HMM.diagram` returns them.

    It shows as a picture in a notebook. Only the picture needs Matplotlib; DOT and Mermaid do not.

    Examples
    --------
    >>> weather = wh.load("examples/weather.toml")
    >>> weather.diagram()
    Diagram(states=3)
    """

    _kind = "Diagram"
    _process: Process

    def __init__(self, process: Process) -> None:
        vars(self).update(_process=process)

    def plot(self) -> Picture:
        """Draw the diagram. Above 12 states it is a heat map of the matrix.

        Returns
        -------
        Picture
            A Matplotlib figure.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> picture = weather.diagram().plot()
        """
        return plot_diagram(self._process)

    def to_dot(self) -> str:
        """Write the diagram for Graphviz. A chain of over 10,000 moves is refused.

        Returns
        -------
        str
            The source, in the DOT language.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.diagram().to_dot().splitlines()[0]
        'digraph {'
        """
        title, moves = self._arrows()
        lines = [f"graph [rankdir=LR, label={_quoted(title)}]", 'node [shape=box, style="rounded,filled", penwidth=2]']
        for state, (label, colour) in enumerate(self._nodes()):
            lines.append(f's{state} [label={_quoted(label)}, color="{colour}", fillcolor="{tint(colour)}"]')
        for source, target, strength, label in moves:
            lines.append(f"s{source} -> s{target} [label={_quoted(label)}, penwidth={0.7 + 2 * strength:.2f}]")
        for terminal, ends in self._terminals().items():
            lines.append(f'{terminal} [label="{terminal[:-1]}", shape=plaintext, style=""]')
            lines += [f'{source} -> {target} [label="{label}", style=dashed]' for source, target, label in ends]
        return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def to_mermaid(self) -> str:
        """Write the diagram for Mermaid. A chain that is too large for Mermaid to draw is refused.

        Returns
        -------
        str
            The source of a flowchart.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.diagram().to_mermaid().splitlines()[0]
        'flowchart LR'
        """
        terminals = self._terminals()
        count = len(self._process.dynamics.describe().sources) + sum(map(len, terminals.values()))
        _require_mermaid_draws(count, _MERMAID_ARROWS, "arrows")
        title, moves = self._arrows()
        lines = [f"%% {printable(title)}"]
        for state, (label, colour) in enumerate(self._nodes()):
            lines += [f"s{state}({_coded(label)})", f"style s{state} fill:{tint(colour)},stroke:{colour},color:#000"]
        for source, target, _, label in moves:
            lines.append(f"s{source} -->{f'|{_coded(label)}|' * bool(label)} s{target}")
        for terminal, ends in terminals.items():
            lines.append(f'{terminal}(["{terminal[:-1]}"])')
            lines += [f"{source} -.->|{_coded(label)}| {target}" for source, target, label in ends]
        text = "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)
        _require_mermaid_draws(len(text.encode("utf-16-le")) // 2, _MERMAID_CHARACTERS, "characters")  # as JavaScript
        return text

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write the diagram to a file, whole or not at all.

        Parameters
        ----------
        path : str or path
            The file.
        format : {"png", "svg", "pdf", "dot", "mmd"}, optional
            The format, if it is not the file's extension.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.diagram().save("weather.dot")
        """
        kind = (format or Path(path).suffix[1:]).lower()
        if kind in ("png", "svg", "pdf"):
            return self.plot().save(path, kind)
        if kind not in _TEXT_FORMATS:
            raise ModelError(f"A diagram is saved as png, svg, pdf, dot or mmd (Mermaid), not as {kind!r:.60}.")
        with write_atomically(path) as file:
            file.write((self.to_dot() if _TEXT_FORMATS[kind] == "dot" else self.to_mermaid()).encode())
        return None

    def _arrows(self) -> tuple[str, list[Arrow]]:
        chain = self._process.dynamics.describe()
        if len(chain.sources) > MOST_MOVES:
            raise ModelError(
                f"The chain has {len(chain.sources):,} moves, and DOT is written for at most "
                f"{MOST_MOVES:,}. The picture shows a matrix of any size."
            )
        return chain.title, arrows(chain)

    def _nodes(self) -> list[tuple[str, str]]:
        """Return each state's label, which is its name above its emission's parameters, and its colour."""
        names, (_, columns) = self._process.states.names, emission_table(self._process, _PARAMETERS_SHOWN + 1)
        nodes = []
        for state, (name, colour) in enumerate(zip(names, colours(len(names)), strict=True)):
            lines = [f"{title}: {number(values[state])}" for title, values in columns]
            lines[_PARAMETERS_SHOWN:] = ["…"] * (len(lines) > _PARAMETERS_SHOWN)
            nodes.append(("\n".join([printable(name), *lines]), colour))
        return nodes + [(f"{printable(name)}\n(silent)", SILENT) for name in self._process.dynamics.describe().silent]

    def _terminals(self) -> dict[str, list[tuple[str, str, str]]]:
        """Return the arrows from the start and to the end. The underscores avoid a keyword of Mermaid's."""
        terminals, dynamics = {}, self._process.dynamics
        initial, end = dynamics.describe().terminals or (self._process.initial, dynamics.end)
        if initial is not None:
            terminals["start_"] = [
                ("start_", f"s{k}", number(share)) for k, share in enumerate(as_shown(initial)) if share
            ]
        if end is not None:
            terminals["end_"] = [(f"s{k}", "end_", number(share)) for k, share in enumerate(as_shown(end)) if share]
        return terminals

    def _document(self) -> dict[str, Any]:
        return {"process": self._process}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(document["process"])

    def _repr_png_(self) -> bytes | None:
        try:
            return self.plot()._repr_png_()
        except ModuleNotFoundError:
            return None

    def __repr__(self) -> str:
        return f"Diagram(states={len(self._process.states)})"


def _require_mermaid_draws(count: int, most: int, what: str) -> None:
    if count > most:
        raise ModelError(
            f"The diagram has {count:,} {what}, and Mermaid draws at most {most:,}. Save it as dot, or as a picture."
        )


def _quoted(text: str) -> str:
    """Quote a label for Graphviz, which reads both backslash escapes and HTML entities in it."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    return f'"{text.translate(str.maketrans(escapes))}"'


def _coded(text: str) -> str:
    """Quote a label for Mermaid, which reads HTML, Markdown and mathematics in it but not in character codes."""
    coded = re.sub(r"[^\w\n .,]|_", lambda found: f"#{ord(found[0])};", text).replace("\n", "<br>")
    return f'"{coded or " "}"'
