"""Reads the rows of `map` from CSV, TSV, JSON Lines or plain lines, as people save them.

The input is read twice: once to check and count it before anything is bought, and once, lazily,
for the job. Both times it is read from a copy, so it may be a pipe, or change meanwhile.
"""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from .._errors import InvalidRequest
from ._template import folded
from ._terminal import json_text

Row = dict[str, Any]
FORMATS = ("csv", "tsv", "jsonl", "lines")
LINE_NAMES = ("text", "line")  # What a template may call a plain line.
_EXTENSIONS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # For a table of one column, in whose cells a comma is only a comma.
_HEAD_LINES = 100  # The header must be among these.
_MAX_LINE = 100 * 1024 * 1024  # No request can be larger.
_UNDECODED = re.compile("[\0\udc80-\udcff]")


class Number(str):
    """A JSON number with a fraction, kept as it was written so that no digit changes."""


_parse = json.JSONDecoder(parse_float=Number, parse_constant=lambda name: None).decode


def parse_json(text: str) -> Any:
    """Parse JSON, with `Number` for float. NaN, which pandas and Python write, becomes None."""
    return _parse(text)


def to_json(value: Any) -> str:
    """Return what `parse_json` gave as one line of JSON that is safe to show."""
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, dict):
        fields = (f"{to_json(name)}: {to_json(item)}" for name, item in value.items())
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, str) and value.isprintable():
        return json.encoder.encode_basestring(value)  # The usual case, and much the fastest.
    return json_text(value, indent=None)[:-1]


def field_text(row: Row, name: str) -> str:
    """Return a field as it goes into a prompt. Raise `KeyError` if the row has none such."""
    if name not in row:
        alike = [key for key in row if folded(key) == folded(name)]
        if len(alike) != 1:
            raise KeyError(name)
        name = alike[0]
    value = row[name]
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value)


class _Header(NamedTuple):
    """A line that holds all the template's names. `line` counts from 0."""

    line: int
    delimiter: str
    cells: list[str]
    heads_a_table: bool  # It has several columns, and so have the lines below it.


class Input:
    """The rows of one file, all checked. It has a length, and can be iterated again and again.

    `names` are the fields that every row must have. A fault raises `InvalidRequest`, with its line.
    """

    def __init__(
        self, file: IO[bytes], title: str, names: Sequence[str], kind: str | None, encoding: str
    ) -> None:
        self._title = title
        self._names = names
        self._encoding = encoding
        self._quoting: Any = csv.QUOTE_MINIMAL
        self._header: _Header | None = None
        self.skipped = 0  # Lines with text above the header.
        if file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InvalidRequest(f"{title} is a workbook or an archive; save the sheet as CSV")
        try:
            codecs.lookup(encoding)
            self._text = io.TextIOWrapper(file, encoding, "surrogateescape")
        except LookupError:
            raise InvalidRequest(f"{encoding!r} is not an encoding such as cp1252") from None
        csv.field_size_limit(_MAX_LINE)
        self._read = self._choose(kind or _EXTENSIONS.get(os.path.splitext(title)[1].lower()))
        self._count = self._check()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        return self._read()

    def _check(self) -> int:
        try:
            return sum(1 for _ in self)
        except InvalidRequest as error:
            if self._header is None or self._header.delimiter != "\t":
                raise
            # A spreadsheet quotes the cells of a TSV file. To most programs, a quote is just text.
            self._quoting = csv.QUOTE_NONE
            try:
                return sum(1 for _ in self)
            except InvalidRequest:
                raise error from None

    def _fault(self, line: int, problem: str) -> InvalidRequest:
        return InvalidRequest(f"{self._title}, line {line}: {problem}")

    def _lines(self) -> Iterator[str]:
        """Yield the lines from the start. Every kind of line end has become a line feed."""
        self._text.seek(0)
        for number in itertools.count(1):
            try:
                line = self._text.readline(_MAX_LINE + 1)
            except UnicodeError:
                line = "\udcff"
            if not line:
                return
            if found := _UNDECODED.search(line):
                why = " (it holds a NUL byte)" if found[0] == "\0" else ""
                raise self._fault(
                    number,
                    f"this is not {self._encoding} text{why}; name the file's encoding, "
                    "as in --encoding cp1252 or --encoding utf-16",
                )
            if len(line) > _MAX_LINE:
                raise self._fault(number, "it is longer than the 100 MB that a request can hold")
            yield line.removeprefix("\ufeff")  # Files that were joined have a BOM on later lines.

    # Which format it is

    def _choose(self, kind: str | None) -> Callable[[], Iterator[Row]]:
        """Return the reader for a format. With no format, the first lines decide."""
        head = list(itertools.islice(self._lines(), _HEAD_LINES))
        first = next((line.strip() for line in head if line.strip()), "")
        if not any(line.strip() for line in self._lines()):
            return self._plain_lines  # There are no rows, whatever the format.
        if kind is None and (self._title.lower().endswith(".json") or re.match(r'\{\s*"', first)):
            kind = "jsonl"
        if kind == "jsonl":
            return self._json_lines
        could_be_lines = all(folded(name) in LINE_NAMES for name in self._names)
        if kind == "lines":
            if not could_be_lines:
                raise InvalidRequest("plain lines have no columns; write {text} for the line")
            return self._plain_lines

        header = self._find_header(head)
        titles = head[: header.line] if header else []
        above = sum(bool(line.strip(_DELIMITERS + ' "\n')) for line in titles)
        if kind is None and could_be_lines:
            if header is None or (above and not header.heads_a_table):
                return self._plain_lines
            if above and header.delimiter != "\t" and self._title.lower().endswith(".txt"):
                raise self._fault(
                    header.line + 1,
                    "this could be a header or a line of text; add --format csv or --format lines",
                )
        if header is None:
            raise self._missing_column(head)
        self._header, self.skipped = header, above
        return self._table

    def _records_in(self, head: list[str]) -> Iterator[tuple[int, str, list[str], Iterator[Any]]]:
        """Yield each way to read a record in the head, with a reader of the records after it."""
        for line, delimiter in itertools.product(range(len(head)), _DELIMITERS):
            reader = csv.reader(head[line:], delimiter=delimiter, skipinitialspace=True)
            yield line, delimiter, next(reader), reader

    def _find_header(self, head: list[str]) -> _Header | None:
        """Return the first line with the template's names, unless that is only a title."""
        wanted = set(map(folded, self._names))
        found = []
        for line, delimiter, cells, below in self._records_in(head):
            if max(map(len, cells), default=0) > 10_000 or not wanted <= set(map(folded, cells)):
                continue
            widths = [len(record) for record in below if "".join(record).strip()]
            several = sum(bool(cell.strip()) for cell in cells) > 1
            alike = widths.count(len(cells))
            if len(cells) == 1:
                delimiter = _NO_DELIMITER
            found.append(_Header(line, delimiter, cells, several and 0 < len(widths) <= 2 * alike))
        return min(found, key=lambda each: (not each.heads_a_table, each.line), default=None)

    def _missing_column(self, head: list[str]) -> InvalidRequest:
        """Return the error for a table with no header, naming the line that comes nearest."""
        wanted = set(map(folded, self._names))
        candidates = []
        for line, delimiter, cells, below in self._records_in(head[:20]):
            names = [cell.strip() for cell in cells if cell.strip()]
            alike = sum(len(record) == len(cells) for record in below)
            rank = (len(wanted & set(map(folded, names))), len(names) > 1, bool(names), alike)
            candidates.append((rank, -line, delimiter, names))
        _, line, _, names = max(candidates)
        lacking = [name for name in self._names if folded(name) not in map(folded, names)]
        listed = ", ".join(repr(name[:40]) for name in names[:30])
        return self._fault(
            1 - line,
            f"there is no column {lacking[0]!r}, only {listed} "
            "(to keep braces in the prompt, double them)",
        )

    # The readers

    def _plain_lines(self) -> Iterator[Row]:
        for line in self._lines():
            if text := line.strip():
                yield dict.fromkeys(self._names, text)

    def _json_lines(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            if not line.strip():
                continue
            try:
                row = parse_json(line.strip())
                to_json(row)  # What is nested too deeply to print must fail now.
            except (ValueError, RecursionError) as error:
                why = getattr(error, "msg", str(error))
                raise self._fault(number, f"each line must be a JSON object ({why})") from None
            if not isinstance(row, dict):
                raise self._fault(number, "each line must be a JSON object")
            for name in self._names:
                try:
                    field_text(row, name)
                except KeyError:
                    listed = ", ".join(map(repr, itertools.islice(row, 30))) or "none"
                    raise self._fault(number, f"no field is {name!r}; it has {listed}") from None
            yield row

    def _table(self) -> Iterator[Row]:
        header = self._header
        assert header is not None
        columns = self._columns(header)
        named = max(index for index, cell in enumerate(header.cells, 1) if cell.strip())
        reader = csv.reader(
            itertools.islice(self._lines(), header.line, None),
            delimiter=header.delimiter,
            quoting=self._quoting,
            skipinitialspace=True,
            strict=True,
        )
        titles = [cell.strip() for cell in header.cells]
        while True:
            line = header.line + reader.line_num + 1
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                raise self._fault(
                    line, f"a quote is not closed, or is misplaced ({error})"
                ) from None
            is_header = line == header.line + 1 or (cells == titles and named > 1)
            if is_header or not any(cells):  # Files that were joined repeat their header.
                continue
            if len(cells) < named or any(cells[len(columns) :]):
                raise self._fault(
                    line,
                    f"it has {len(cells)} cell(s), and the header has {named}; a cell that holds "
                    f"{header.delimiter!r} or a line break must be in double quotes",
                )
            yield {
                column: cell
                for column, title, cell in zip(columns, titles, cells, strict=False)
                if title or cell
            }

    def _columns(self, header: _Header) -> list[str]:
        """Return the name of each column: as the template spells it, or else in snake_case."""
        spellings = {folded(name): name for name in self._names}
        columns: dict[str, None] = {}
        for number, cell in enumerate(header.cells, 1):
            name = spellings.get(folded(cell)) or "_".join(cell.lower().split())
            if name in columns and name in self._names:
                raise self._fault(header.line + 1, f"two columns are named {name!r}; rename one")
            while not name or name in columns:
                name = f"{name or 'column'}_{number}"
            columns[name] = None
        return list(columns)
