"""Text that is no table: a token and its tag on each line, or values with white space between them."""

from collections.abc import Iterable, Iterator

import polars as pl

from wonham.data import Data
from wonham.data.excerpt import cut
from wonham.data.origin import Origin
from wonham.data.tabular import from_origin
from wonham.errors import DataError
from wonham.io.columns import Columns
from wonham.io.feed import offered
from wonham.io.kinds import TAGGED_COLUMNS
from wonham.io.spelling import Roles, Spelling, folded
from wonham.names import listed


def numbered_lines(text: str, lines_above: int = 0) -> pl.DataFrame:
    lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", lines_above + 1)
    return lines.with_columns(pl.col("text").str.strip_chars(" \t"))


def read_tagged(file: str, text: str, roles: Roles, spelling: Spelling) -> Data:
    """Each sentence is a sequence. Nothing is quoted, and no token is a number, a comment or a gap."""
    asked = {role: [folded(name) for name in names] for role, names in roles.items() if names}
    if any(names != {"columns": ["token"], "label": ["tag"]}.get(role) for role, names in asked.items()):
        raise DataError(f"{file} is tagged text. Its only column is 'token', and its label is 'tag'.")
    fields = pl.col("text").str.extract_all(r"[^\t ]([^\t]*[^\t ])?" if "\t" in text else "[^ ]+")
    lines = numbered_lines(text).with_columns(fields, sentence=(pl.col("text") == "").cum_sum())
    lines = lines.filter(pl.col("text").list.len() > 0)
    if len(wide := lines.filter(pl.col("text").list.len() > 2)):
        line, cells, _ = wide.row(0)
        raise DataError(f"Line {line} of {file} holds {listed(cells)}. It must hold a token, a tab and the tag.")
    parts = (pl.col("text").list.get(at, null_on_oob=True).alias(name) for at, name in enumerate(TAGGED_COLUMNS))
    frame = lines.select(parts).select(pl.when(~pl.all().is_in(spelling.missing)).then(pl.all()))
    labelled = frame["tag"].count() and ("label" in asked or not asked)
    origin = Origin(file=file, lines=lines["line"].to_numpy(), case_matters=True)
    data = from_origin(frame, origin, columns="token", label="tag" if labelled else None)
    return cut(data, lines["sentence"].rle().struct.field("len").to_numpy())


def read_words(texts: Iterable[tuple[str, bool]], origin: Origin, roles: Roles, spelling: Spelling) -> Iterator[Data]:
    """One sequence, however its lines are broken."""
    columns, above = Columns(str(origin.file), {"0": "1"}, False, roles, spelling), 0

    def parse(text: str, above: int) -> Iterator[Data]:
        words = numbered_lines(text, above).with_columns(pl.col("text").str.extract_all(r"\S+"))
        words = words.explode("text").drop_nulls()
        if len(words):
            yield columns.data({"0": words["text"]}, origin._replace(lines=words["line"].to_numpy()))

    for text, _ in texts:
        yield from offered(parse, text, above, origin)
        above += text.count("\n")
