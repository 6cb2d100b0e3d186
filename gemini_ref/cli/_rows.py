"""Reads the rows of `map` from a table, JSON or plain lines (spec/files.md).

No line is dropped, merged or split on a guess. The whole input is read and checked before anything
is bought, so it may be a pipe, or change meanwhile.
"""

import itertools
import json
import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from .._errors import InvalidRequest
from .._request import media
from .._rules.tables import without_repeats
from .._schema.digits import keep_digits
from . import _attachments as attachments
from . import _terminal as terminal
from ._arguments import STANDARD_INPUT
from ._table import BadLine, Record, Table, first_records, read_table
from ._template import Row, field, folded

FORMATS = ("csv", "tsv", "raw-tsv", "json", "jsonl", "lines")
_EXTENSIONS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}
_EXTENSIONS |= {".json": "json", ".jsonl": "json", ".ndjson": "json"}
_LINE_NAMES = ("text", "line")  # What a template may call a plain line.
_MEGABYTE = 1_000_000
_MAX_MEGABYTES = 2000
_OPENS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*["[{\n]|\[\])')
_NOT_SPACE = re.compile(r"\S")
# NaN, which pandas and Python write for a missing value, is read as null.
_next_value = json.JSONDecoder(
    parse_float=keep_digits, parse_constant=lambda name: None, object_pairs_hook=without_repeats
).raw_decode


class Input(NamedTuple):
    """The rows. `titles` has each key of a row, and that column's name as the input spelt it."""

    rows: list[Row]
    titles: dict[str, str]
    separator: str = ","


def read(file: str, names: Sequence[str], given: str | None, encoding: str) -> Input:
    """Return the rows of a file or the pipe. Each has the fields `names`. `given` is --format."""
    if not names:
        raise InvalidRequest(
            "the template names no column, so every row would get the same prompt; "
            'write it as in "Classify: {text}"'
        )
    text = _text_of(file, encoding)
    extension = os.path.splitext(file)[1].lower()
    kind = given or _EXTENSIONS.get(extension) or _only_format(text, names, extension)
    if kind == "lines" and not _can_be_lines(names):
        raise InvalidRequest("plain lines have no columns; write {text} for the line")
    if kind == "lines" or not text.strip():
        lines = filter(None, map(str.strip, text.split("\n")))
        return Input([dict.fromkeys(names, line) for line in lines], {names[0]: names[0]})
    if kind in ("json", "jsonl"):
        rows = _json_rows(text, names)
        return Input(rows, {key: key for row in rows for key in row})
    header, table = read_table(text, names, kind)
    if header.line > 1:
        terminal.inform(f"the header is line {header.line}; the lines above it are no rows")
    return _named(header, table, names)


def _text_of(file: str, encoding: str) -> str:
    if file in STANDARD_INPUT and not terminal.has_piped_input():
        raise InvalidRequest("there are no rows: name a file, pipe one in, or use --each")
    with sys.stdin.buffer if file in STANDARD_INPUT else media.open_file(file) as source:
        blocks = iter(lambda: source.read(_MEGABYTE), b"")
        data = b"".join(itertools.islice(blocks, _MAX_MEGABYTES))
        if next(blocks, None):
            raise InvalidRequest(f"the input is over {_MAX_MEGABYTES:,} MB; split it into parts")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidRequest("the input is a workbook or an archive; save the sheet as CSV")
    text = attachments.decode(data, encoding, "the input")
    if "\0" in text:
        raise InvalidRequest("the input holds a NUL byte; remove it, or try --encoding utf-16")
    return text.replace("\n\ufeff", "\n")  # Files that were joined have a BOM on later lines.


def _can_be_lines(names: Sequence[str]) -> bool:
    return all(folded(name) in _LINE_NAMES for name in names)


def _only_format(text: str, names: Sequence[str], extension: str) -> str:
    """FILE-2: return the one format in which the text has the template's names."""
    is_json = _OPENS_AS_JSON.match(text)
    if not _can_be_lines(names):
        return "json" if is_json else "tsv"  # It has any separator, and leaves quotes in doubt.
    if is_json:
        raise BadLine(1, "this could be JSON or lines of text; add --format json or --format lines")
    for record in first_records(text):
        is_word_in_list = extension == ".txt" and len(record.cells) == 1 and record.line > 1
        if not record.lacking(names) and not is_word_in_list:
            kind = "tsv" if record.separator == "\t" else "csv"
            problem = "this could be a header or a line of text"
            raise BadLine(record.line, f"{problem}; add --format {kind} or --format lines")
    return "lines"


def _json_rows(text: str, names: Sequence[str]) -> list[Row]:
    """FILE-6: read JSON values to the end of the text. Each is a record, or an array of them."""
    rows: list[Row] = []
    end = 0
    while found := _NOT_SPACE.search(text, end):
        try:
            value, end = _next_value(text, found.start())
            for row in value if isinstance(value, list) else [value]:
                if not isinstance(row, dict):
                    raise ValueError("it is not an object")
                for name in names:
                    field(row, name)
                rows.append(row)
        except json.JSONDecodeError as error:
            raise BadLine(error.lineno, f"this is not JSON ({error.msg})") from None
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, found.start()) + 1
            raise BadLine(line, f"record {len(rows) + 1} cannot be used: {error}") from None
    is_lone_object = len(rows) == 1 and value is rows[0]
    if is_lone_object and all(isinstance(field(value, name), (list, dict)) for name in names):
        cure = 'save it as records (in pandas, orient="records"), or put one record in [ ]'
        raise BadLine(1, f"this could be one record or the columns of a table; {cure}")
    return rows


def _named(header: Record, table: Table, names: Sequence[str]) -> Input:
    """Return a table's rows. A column's key is as the template spells it, or else in snake_case."""
    spellings = {folded(name): name for name in names}
    titles: dict[str, str] = {}
    for number, cell in enumerate(header.cells, 1):
        key = spellings.get(folded(cell)) or "_".join(cell.lower().split())
        if key in titles and key in names:
            raise BadLine(header.line, f"two columns are named {key!r}; rename one")
        while not key or key in titles:
            key = f"{key or 'column'}_{number}"
        titles[key] = cell
    blank = {key: "" for key, title in titles.items() if title}  # For a row that ends early.
    rows = [
        blank | {key: cell for key, cell in zip(titles, row.cells, strict=False) if cell}
        for row in table
    ]
    return Input(rows, titles, header.separator)
