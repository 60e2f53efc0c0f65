"""Text that is no table: values with white space between them."""

from collections.abc import Iterable, Iterator

import polars as pl

from wonham.data import Data, Origin
from wonham.data.files.columns import Columns
from wonham.data.files.feed import offered
from wonham.data.files.spelling import Roles, Spelling


def numbered_lines(text: str, lines_above: int = 0) -> pl.DataFrame:
    lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", lines_above + 1)
    return lines.with_columns(pl.col("text").str.strip_chars(" \t"))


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
