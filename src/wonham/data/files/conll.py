"""Tagged text, as in the CoNLL formats: a line for each token, and a blank line after each sentence."""

import polars as pl

from wonham.common.names import listed
from wonham.data import Data, Origin, cut, from_origin
from wonham.data.files.kinds import (
    CONLLU_COLUMNS,
    DOCUMENT_MARK,
    numbers_tokens,
    opening_lines,
    sentences_in,
    usual_fields,
)
from wonham.data.files.spelling import Roles, Spelling, folded
from wonham.data.files.tokens import numbered_lines
from wonham.errors import DataError

_FIELDS = pl.col("fields")
_COUNT = _FIELDS.list.len()


def read_tagged(file: str, text: str, roles: Roles, spelling: Spelling) -> Data:
    """Each sentence is a sequence. Nothing is quoted, and no token is a number or a gap."""
    has_tabs = spelling.separator == "\t" or (spelling.separator is None and "\t" in text)
    sentences = sentences_in(opening_lines(text), "\t" if has_tabs else None)
    width, is_numbered = max(2, usual_fields(sentences)), numbers_tokens(sentences)
    lines = _token_lines(file, text, has_tabs, width, is_numbered)
    observed, label = _chosen(file, _positions(width, is_numbered), roles, spelling)

    cells = {name: _FIELDS.list.get(at, null_on_oob=True) for name, at in observed.items()}
    if label is not None:
        tags = pl.when(_COUNT > 1).then(_FIELDS.list.get(label, null_on_oob=True))
        cells["label"] = tags.replace("_", None) if is_numbered else tags
    frame = lines.select(**cells).select(pl.when(~pl.all().is_in(spelling.missing)).then(pl.all()))
    origin = Origin(file=file, lines=lines["line"].to_numpy(), case_matters=True)
    is_labelled = label is not None and frame["label"].count()
    data = from_origin(frame, origin, columns=list(observed), label="label" if is_labelled else None)
    return cut(data, lines["sentence"].rle().struct.field("len").to_numpy())


def _token_lines(file: str, text: str, has_tabs: bool, width: int, is_numbered: bool) -> pl.DataFrame:
    """The fields, line and sentence of each token. Comments, ranges such as 1-2 and empty nodes such as 8.1 go."""
    line = pl.col("text")
    is_break = (line == "") | line.str.starts_with(DOCUMENT_MARK)
    fields = line.str.extract_all(r"[^\t ]([^\t]*[^\t ])?" if has_tabs else "[^ ]+")
    lines = numbered_lines(text).with_columns(fields=fields, sentence=is_break.cum_sum()).filter(~is_break)
    if is_numbered:
        lines = lines.filter(~line.str.contains(r"^#|^\d+[-.]\d+\s"))
    else:  # where # can also be a token
        lines = lines.filter(~(line.str.starts_with("# ") & ((width != _COUNT) | line.str.contains(r"^# \S+ = "))))
    # The formats with more fields than CoNLL-U add one for each verb of the sentence.
    fits = _COUNT.is_in([1, width]) | ((width > len(CONLLU_COLUMNS)) & (len(CONLLU_COLUMNS) < _COUNT))
    if len(odd := lines.filter(~fits)):
        raise DataError(
            f"Line {odd[0, 'line']} of {file} holds {listed(odd[0, 'fields'].to_list())}, where the others have "
            f"{width} fields. Correct it, and put tabs between the fields if a token holds a space."
        )
    return lines


def _positions(width: int, is_numbered: bool) -> dict[str, int]:
    """The position of each column under each of its names. The first name of a position is the one that is shown."""
    tag = -1 if not is_numbered or width < 8 else 3 if width < 14 else 4  # CoNLL-2009 has two lemmas before its tag
    names = CONLLU_COLUMNS if is_numbered and width == len(CONLLU_COLUMNS) else ()
    numbers = {f"{word}{at + 1}": at for word in ("column ", "") for at in range(width)}
    return {"token": int(is_numbered), "tag": tag} | {name: at for at, name in enumerate(names)} | numbers


def _chosen(
    file: str, positions: dict[str, int], roles: Roles, spelling: Spelling
) -> tuple[dict[str, int], int | None]:
    """The names and positions of the observed columns, and the position of the label."""
    columns, labels = ([*map(folded, roles.get(role) or ())] for role in ("columns", "label"))
    if any(map(roles.get, ("by", "time", "inputs"))) or len(labels) > 1 or not {*columns, *labels} <= set(positions):
        known = listed([name for name in positions if not name[-1].isdigit()])
        raise DataError(
            f"{file} is tagged text, which has only observations and a label. Choose them among {known} or by number "
            f"from 1 to {max(positions.values()) + 1}, or read it as a table with format='csv' (--data-format csv)."
        )
    remembered = [name for name in spelling.expected.get("columns", ()) if name in positions]
    shown = {at: name for name, at in reversed(positions.items())}
    observed = {shown[positions[name]]: positions[name] for name in columns or remembered or ["token"]}
    return observed, positions[labels[0]] if labels else None if columns else positions["tag"]
