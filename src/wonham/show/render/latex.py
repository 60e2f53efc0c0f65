"""Documents as LaTeX, which needs the packages amsmath and longtable."""

# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Iterable

from wonham.show.document import Block, Content, Equations, Heading, Math, Name, Number, Paragraph, Script, Table, Text

_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # after a line break they would be its arguments
    | {letter: f"{letter}{{}}" for letter in "-,"}  # doubled, they would join into one sign
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {'"': r"\textquotedbl{}", "'": r"\textquotesingle{}", "`": r"\textasciigrave{}"}
)
_GREEK = dict(zip("αβγδξπφψ", ["alpha", "beta", "gamma", "delta", "xi", "pi", "varphi", "psi"], strict=True))
_SIGNS = str.maketrans(
    {letter: f"\\{name} " for letter, name in _GREEK.items()}
    | {"×": r"\times ", "Σ": r"\textstyle\sum", "√": r"\surd ", "−": "-", "′": "{}'{}", "*": "^*", "–": r"\text{--}"}
)
_PREAMBLE = r"""\documentclass[10pt,fleqn]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,longtable}
%s
\allowdisplaybreaks
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\emergencystretch}{3em}
\begin{document}"""
_LATIN = r"\usepackage[T1]{fontenc}" + "\n" + r"\usepackage{lmodern}"
_OTHER_SCRIPTS = r"\usepackage{fontspec}" + "\n" + r"\IfFontExistsTF{DejaVu Serif}{\setmainfont{DejaVu Serif}}{}"


def _prose(text: Content) -> str:
    if isinstance(text, str):
        return text.translate(_ESCAPES)
    parts = []
    for piece in text:
        match piece:
            case str():
                parts.append(piece.replace("…", r"\ldots{}").replace("–", "--"))
            case Name():
                parts.append(piece.text.translate(_ESCAPES))
            case _:
                parts.append(f"${_math(piece.pieces if isinstance(piece, Math) else (piece,))}$")
    return "".join(parts)


def _math(text: Text) -> str:
    parts = []
    for piece in text:
        match piece:
            case str():
                upright = re.sub("[a-z]{2,}", r"\\operatorname{\g<0>}", piece)
                parts.append(re.sub("^  +", r"\\quad{}", upright.translate(_SIGNS)))
            case Script():
                parts.append(f"{'^' if piece.is_raised else '_'}{{{_math((piece.text,))}}}")
            case Number():
                parts.append(re.sub("e(-?)(?=[0-9])", r"\\mathrm{e}{\1}", piece.text).replace("exp", r"\exp"))
            case _:
                parts.append(rf"\text{{{_prose((piece,))}}}")
    return "".join(parts)


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"\\{'sub' * (block.level - 1)}section*{{{_prose(block.text)}}}"
        case Paragraph():
            return _prose(block.text)
        case Equations():
            lines = [
                f"&{_math(line.left)} &&{_math(line.working)}"
                + (f" &&{_math(line.result)}" if line.result or line.remark else "")
                + (rf" &&\qquad\text{{{_prose(line.remark)}}}" if line.remark else "")
                for line in block.lines
            ]
            return "\n".join([r"\begin{alignat*}{4}", " \\\\\n".join(lines), r"\end{alignat*}"])
        case Table():
            header, *rows = [" & ".join(row) + r" \\" for row in block.cells(_prose)]
            opening = rf"\begin{{longtable}}[l]{{{'l' * len(block.header)}}}"
            return "\n".join([opening, header + r" \hline", *rows, r"\end{longtable}"])


def as_latex(blocks: Iterable[Block], standalone: bool) -> str:
    """Render blocks as a whole document, with the fonts that its names need, or as a part of one."""
    body = unicodedata.normalize(
        "NFC", "\n\n".join(map(_block, blocks)).replace("\n\n\\begin{alignat", "\n\\begin{alignat")
    )
    if not standalone:
        return body
    foreign = {letter for letter in body if letter > "\xff"}
    wide = {letter for letter in foreign if unicodedata.east_asian_width(letter) in "WF"}
    fonts = [_OTHER_SCRIPTS] * bool(foreign - wide) + [r"\usepackage{xeCJK}"] * bool(wide)
    engine = ["% !TeX program = xelatex"] * bool(foreign)
    return "\n".join([*engine, _PREAMBLE % ("\n".join(fonts) or _LATIN), "", body, "", r"\end{document}"])
