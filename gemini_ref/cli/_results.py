"""Writes the results of `map`: a JSON object for each row, or a CSV file for Excel."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from .._errors import GeminiError, InvalidRequest
from .._jobs.results import JobResult
from .._schema.digits import keep_digits, write_json
from .._turn.saved import error_as_json
from ..wire import Json
from . import _failures as failures
from . import _terminal as terminal
from ._rows import Input
from ._template import Row, as_text

_EXCEL_CELL = 32_767  # UTF-16 units. Excel spills the rest of a cell over the rows below it.
_CUT = " [cut to fit Excel; the JSON output has it whole]"
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r]")
_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")
# With one of these, an answer may have fields that `properties` does not list.
_MORE_FIELDS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if")


def line(form: JsonLines | Csv, result: JobResult[Row]) -> str:
    """Return a row's line. One that cannot be shown fails, and does not stop the others."""
    try:
        return form.line(result)
    except (GeminiError, RecursionError) as error:  # Such as damaged media, or deep nesting.
        text = result.reply and result.reply.text
        result.error = InvalidRequest(f"this row cannot be shown: {error}. The answer was: {text}")
        result.item = {k: v for k, v in result.item.items() if not isinstance(v, (list, dict))}
        result.reply = None
        return form.line(result)


class JsonLines:
    """FILE-8: a row is what `ask --json` shows of its reply, with the row's own fields."""

    head = ""

    def __init__(self, schema: Json | None) -> None:
        self._has_schema = schema is not None
        self._encode = terminal.json_encoder().encode

    def line(self, result: JobResult[Row]) -> str:
        reply = result.reply
        first = {
            "index": result.index,
            "input": result.item,
            "ok": result.ok,
            "text": reply and reply.text,
            "json": _parsed(result) if self._has_schema else None,
        }
        rest = {
            "error": result.error and error_as_json(result.error),
            "reused": result.reused,
            "cost": result.cost.to_dict(),  # Of every try, and not of the last reply alone.
            "media": [
                {"mime_type": media.mime_type, "data": base64.b64encode(media.data).decode()}
                for media in (reply.media if reply else ())
            ],
        }
        for name, value in failures.answer_json(reply, None if reply else result.error).items():
            if name not in first:
                rest.setdefault(name, value)
        # The two make one object. Only the first has numbers whose digits must be kept.
        opening = write_json(first, self._encode).removesuffix("}")
        return terminal.safe_json(f"{opening}, {self._encode(rest).removeprefix('{')}")


class Csv:
    """FILE-9: the input's columns, then the answer, `ok`, the error and the cost."""

    def __init__(self, schema: Json | None, source: Input) -> None:
        schema = schema or {}
        self._keys = list(source.titles)
        self._fields = list(schema.get("properties", ()))
        self._has_whole_answer = not self._fields or any(map(schema.get, _MORE_FIELDS))
        # Excel writes semicolons where the decimal mark is a comma, and expects both back.
        self._separator, self._point = (";", ",") if source.separator == ";" else (",", ".")
        titles = list(source.titles.values())
        taken = {title.casefold() for title in titles}
        ours = ["answer"] * self._has_whole_answer + ["ok", "error", "cost"]
        ours = [_free_name(name, taken) for name in ours]
        fields = [_free_name(name, taken) for name in self._fields]
        self.head = "\ufeff" + self._join([*titles, *fields, *ours])  # The BOM says UTF-8.

    def line(self, result: JobResult[Row]) -> str:
        text = result.reply.text if result.reply else ""
        error = result.error.problem if result.error else ""
        answer = _parsed(result) if self._fields else None
        if not isinstance(answer, dict):
            answer = {}
            if text and not self._has_whole_answer:
                error = f"{error or 'it has no fields'}. The answer was: {text}"
        values = [result.item.get(key) for key in self._keys]
        values += [answer.get(field) for field in self._fields]
        values += [text] * self._has_whole_answer
        cost = f"{result.cost.total:f}{'' if result.cost.complete else ' or more'}"
        return self._join([*values, result.ok, error, cost.replace(".", self._point)])

    def _join(self, values: list[Any]) -> str:
        return self._separator.join(map(self._cell, values)) + "\r\n"

    def _cell(self, value: Any) -> str:
        text = as_text(value)
        if isinstance(value, float):
            text = text.replace(".", self._point)
        if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            text = "'" + text
        if len(units := text.encode("utf-16-le", "surrogatepass")) > 2 * _EXCEL_CELL:
            text = units[: 2 * (_EXCEL_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
            terminal.note(f"a cell was{_CUT}")
        return '"' + text.replace('"', '""') + '"'


def _free_name(name: str, taken: set[str]) -> str:
    while name.casefold() in taken:
        name = f"answer_{name}"
    taken.add(name.casefold())
    return name


def _parsed(result: JobResult[Row]) -> Any:
    """Return the answer that the job has checked against the schema, with its numbers' digits."""
    return json.loads(result.reply.text, parse_float=keep_digits) if result.ok else None
