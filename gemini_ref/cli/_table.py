"""Reads a table as spreadsheets and scripts save it: its header, its separator and its cells.

The `csv` module cannot say whether a cell was in quotes, which decides whether the spaces around it
count. So cells are read here, by one pattern. The rules are those of spec/files.md.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ._template import folded

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"  # For a table of one column, in which a comma is text. No input holds a NUL.
_HEADER_WITHIN = 100  # Lines.
_NEEDS_QUOTES = re.compile(r'[",;]|^\s|\s$|^$')  # Why a spreadsheet would quote a cell.


class BadLine(Exception):
    """A line that cannot be read for certain. Lines count from 1, as in an editor."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Record(NamedTuple):
    """The cells of a line, or of several if quotes hold a line break. `start` is its offset."""

    line: int
    start: int
    separator: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def lacking(self, names: Sequence[str]) -> list[str]:
        spellings = set(map(folded, self.cells))
        return [name for name in names if folded(name) not in spellings]


def first_records(text: str) -> list[Record]:
    """Return what could be a header: each of the first lines, as each separator would split it."""
    found = []
    lines = itertools.islice(re.finditer(r"^.*", text, re.MULTILINE), _HEADER_WITHIN)
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        try:
            found += itertools.islice(_records(text, line.start(), number, separator, True), 1)
        except BadLine:
            continue  # Perhaps a title, with a quote in it.
    return found


def read_table(text: str, names: Sequence[str], kind: str) -> tuple[Record, list[list[str]]]:
    """Return the header, and the cells of each row. `kind` is csv, tsv or raw-tsv."""
    candidates = first_records(text)
    headers = [record for record in candidates if not record.lacking(names)]
    if not headers:
        nearest = min(candidates, key=lambda each: (len(each.lacking(names)), -len(each.filled)))
        listed = ", ".join(repr(cell[:40]) for cell in nearest.filled[:30])
        raise BadLine(
            nearest.line,
            f"there is no column {nearest.lacking(names)[0]!r}, only {listed} "
            "(to keep braces in the prompt, double them)",
        )
    header = min(headers, key=lambda each: (each.line, -len(each.cells)))  # FILE-3.
    # A title that happens to be a column's name, or a line that two separators could split.
    for rival in headers:
        in_doubt = len(header.filled) == 1 or rival.line == header.line
        if in_doubt and rival.filled != header.filled and _has_rows(text, rival, names):
            raise BadLine(
                header.line,
                f"the columns could be {header.filled} or, from line {rival.line}, {rival.filled}; "
                "remove a title, and put a cell that holds a separator in double quotes",
            )
    if len(header.cells) == 1:
        header = header._replace(separator=_NO_SEPARATOR if kind == "csv" else "\t")

    if kind == "tsv" and header.separator == "\t" and '"' in text:
        return header, _tabbed_rows(text, header, names)
    return header, _rows(text, header, names, quotes=kind != "raw-tsv")


def _tabbed_rows(text: str, header: Record, names: Sequence[str]) -> list[list[str]]:
    """FILE-5: between tabs, a spreadsheet quotes cells, but to most programs a quote is text."""
    try:
        raw = _rows(text, header, names, quotes=False)
    except BadLine:
        return _rows(text, header, names, quotes=True)
    try:
        quoted = _rows(text, header, names, quotes=True)
    except BadLine:
        return raw
    for quoted_row, raw_row in zip(quoted, raw, strict=False):
        for cell, raw_cell in zip(quoted_row, raw_row, strict=False):
            if (
                "\t" in cell
                or "\n" in cell
                or (cell != raw_cell and not _NEEDS_QUOTES.search(cell))
            ):
                raise BadLine(
                    text.count("\n", 0, text.find(raw_cell, header.start)) + 1,
                    f"the quote in {raw_cell[:40]!r} could open a cell or be text; "
                    "add --format csv if quotes enclose cells, or --format raw-tsv if they are text",
                )
    return quoted


def _has_rows(text: str, header: Record, names: Sequence[str]) -> bool:
    try:
        return bool(_rows(text, header, names, quotes=True))
    except BadLine:
        return False


def _rows(text: str, header: Record, names: Sequence[str], *, quotes: bool) -> list[list[str]]:
    """Return the cells of each row below `header`, or raise `BadLine` (FILE-4)."""
    top, *records = _records(text, header.start, header.line, header.separator, quotes)
    if top.cells != header.cells:
        raise BadLine(header.line, "its names are in quotes, so quotes are not text")
    records = [record for record in records if any(record.cells)]
    wanted = set(map(folded, names))
    needed = max(number for number, cell in enumerate(top.cells, 1) if folded(cell) in wanted)
    width = len(top.cells)
    # Some programs end every row with a separator. In one row alone, it may be a sign of a split.
    all_alike = len({len(record.cells) for record in records}) == 1
    header_line = text[top.start : text.find("\n", top.start)]
    for line, start, separator, cells in records:
        if len(cells) < needed or (len(cells) > width and (any(cells[width:]) or not all_alike)):
            raise BadLine(
                line,
                f"it has {len(cells)} cell(s), and the header has {width}; a cell that holds "
                f"{separator!r} or a line break must be in double quotes",
            )
        if width > 1 and cells == top.cells and text.startswith(header_line, start):
            raise BadLine(line, "it repeats the header; remove it or, if it is a row, quote it")
    return [record.cells for record in records]


def _records(text: str, start: int, line: int, separator: str, quotes: bool) -> Iterator[Record]:
    """Yield the records from the offset `start`, which is on `line`."""
    mark = re.escape(separator)
    in_quotes, not_quoted = (r' *"([^"]*(?:""[^"]*)*)" *', '(?! *")') if quotes else ("(?!)()", "")
    next_cell = re.compile(rf"(?:{in_quotes}|{not_quoted}([^{mark}\n]*))({mark}|\n|\Z)").match
    while start < len(text):
        cells, position, ending = [], start, separator
        while ending == separator:
            found = next_cell(text, position)
            if found is None:
                raise BadLine(line, "a quote is not closed, or text follows the closing one")
            quoted, bare, ending = found.groups()
            cells.append(bare.strip() if quoted is None else quoted.replace('""', '"'))
            position = found.end()
        yield Record(line, start, separator, cells)
        line += text.count("\n", start, position)
        start = position
