"""Reads a table as spreadsheets and scripts save it: its header, its separator and its cells.

The `csv` module cannot say whether a cell was in quotes, which decides whether the spaces around it
count. So cells are read here, by one pattern. The rules are those of spec/files.md.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._errors import InvalidRequest
from ._template import folded

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"  # For a table of one column, in which a comma is text. No input holds a NUL.
_HEADER_WITHIN = 100  # Lines.
_NEEDS_QUOTES = re.compile(r'[",;]|^\s|\s$|^$')  # Why a spreadsheet would quote a cell.

Table = list["Record"]


class BadLine(InvalidRequest):
    """A line that cannot be read for certain. Lines count from 1, as in an editor."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"the input, line {line}: {problem}")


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
    found: list[Record] = []
    lines = itertools.islice(re.finditer(r"^.*", text, re.MULTILINE), _HEADER_WITHIN)
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        try:
            found += itertools.islice(_records(text, line.start(), number, separator, True), 1)
        except BadLine:  # Perhaps a title, with a quote in it.
            found.append(Record(number, line.start(), separator, [line[0]]))
    return found


def read_table(text: str, names: Sequence[str], kind: str) -> tuple[Record, Table]:
    """Return the header and the rows. `kind` is csv, tsv or raw-tsv."""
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
    # It could be a title that is one column's name, a line that two separators split, or a row
    # below the true header, as when the template says {text} and a column `type` holds "text".
    above = [each for each in candidates if each.line == header.line - 1]
    width = len(header.filled)
    in_doubt = width == 1 or any(len(each.filled) == width for each in above)
    for rival in headers:
        is_rival = (in_doubt or rival.line == header.line) and rival.filled != header.filled
        if is_rival and _read_if_possible(text, rival, names, quotes=True):
            raise BadLine(
                header.line,
                f"the columns could be {header.filled} or, from line {rival.line}, {rival.filled}; "
                "check the template's names, remove a title, or quote cells that hold a separator",
            )
    # So could a line below others that are just as wide, unless those are one title and its date.
    if width > 1 and (header.line - 1) * width > 2:
        alike = [each for each in candidates if each.separator == header.separator]
        if all(len(each.filled) == width for each in alike if each.line < header.line):
            problem = f"this could be the header, or a row below {alike[0].filled}"
            raise BadLine(header.line, f"{problem}; check the template's names, or remove a title")
    if len(header.cells) == 1:
        header = header._replace(separator=_NO_SEPARATOR if kind == "csv" else "\t")

    quotes = kind != "raw-tsv"
    if kind == "tsv" and header.separator == "\t" and '"' in text:
        quotes = _has_quoted_cells(text, header, names)
    table = _rows(text, header, names, quotes=quotes)
    _refuse_doubtful_rows(header, table, names)
    return header, table


def _refuse_doubtful_rows(header: Record, table: Table, names: Sequence[str]) -> None:
    """FILE-4: refuse a line that fits the table, but could be part of a header."""
    if table and re.fullmatch(r"[-:+]{2,}", "".join(table[0].cells)):
        problem = "this could underline the header, as in Markdown, or be a row"
        raise BadLine(table[0].line, f"{problem}; remove it, or move it down")
    titles = set(map(str.lower, header.filled))
    for row in table if len(header.cells) > 1 else ():
        shared = titles.intersection(map(str.lower, row.cells))
        if row.cells == header.cells or (len(shared) > 1 and not row.lacking(names)):
            cure = "put the columns in one order, and remove it"
            raise BadLine(row.line, f"it repeats the header, as in files that were joined; {cure}")


def _has_quoted_cells(text: str, header: Record, names: Sequence[str]) -> bool:
    """FILE-5: between tabs, a spreadsheet quotes cells, but to most programs a quote is text."""
    raw = _read_if_possible(text, header, names, quotes=False)
    quoted = _read_if_possible(text, header, names, quotes=True)
    for quoted_row, raw_row in zip(quoted, raw, strict=False):
        for cell, raw_cell in zip(quoted_row.cells, raw_row.cells, strict=False):
            merges = "\t" in cell or "\n" in cell
            if merges or (cell != raw_cell and not _NEEDS_QUOTES.search(cell)):
                raise BadLine(
                    text.count("\n", 0, text.find(raw_cell, header.start)) + 1,
                    f"the quote in {raw_cell[:40]!r} could open a cell or be text; add "
                    "--format csv if quotes enclose cells, or --format raw-tsv if they are text",
                )
    return bool(quoted) or not raw


def _read_if_possible(text: str, header: Record, names: Sequence[str], *, quotes: bool) -> Table:
    try:
        return _rows(text, header, names, quotes=quotes)
    except BadLine:
        return []


def _rows(text: str, header: Record, names: Sequence[str], *, quotes: bool) -> Table:
    """Return the rows below `header`, or raise `BadLine` (FILE-4)."""
    top, *records = _records(text, header.start, header.line, header.separator, quotes)
    if top.cells != header.cells:
        raise BadLine(header.line, "its names are in quotes, so quotes are not text")
    records = [record for record in records if any(record.cells)]
    wanted = set(map(folded, names))
    needed = max(number for number, cell in enumerate(top.cells, 1) if folded(cell) in wanted)
    width = len(top.cells)
    # Some programs end every row with a separator. In one row alone, it may be a sign of a split.
    all_alike = len({len(record.cells) for record in records}) == 1
    for line, _, separator, cells in records:
        if len(cells) < needed or (len(cells) > width and (any(cells[width:]) or not all_alike)):
            raise BadLine(
                line,
                f"it has {len(cells)} cell(s), and the header has {width}; a cell that holds "
                f"{separator!r} or a line break must be in double quotes",
            )
    return records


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
