"""Writes the results of `map`: a JSON object for each row, or a CSV file for Excel."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from .._errors import GeminiError
from .._jobs.results import JobResult
from .._schema import keep_digits, write_json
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


class JsonLines:
    """FILE-8: a row is what `ask --json` shows of its reply, with the row's own fields."""

    head = ""

    def __init__(self, schema: Json | None) -> None:
        self._schema = schema

    def line(self, result: JobResult[Row]) -> str:
        shown = {"index": result.index, "input": result.item, "reused": result.reused}
        try:
            return _json_line(shown | self._answer(result))
        except (GeminiError, ValueError, RecursionError) as error:  # The other rows still print.
            text = result.reply and result.reply.text
            answer = failures.answer_json(None, GeminiError(f"this row cannot be shown: {error}"))
            answer.update(input=None, text=text, json=None, cost=result.cost.to_dict())
            return _json_line(shown | answer)

    def _answer(self, result: JobResult[Row]) -> Json:
        reply = result.reply
        return failures.answer_json(reply, result.error) | {
            "text": reply and reply.text,
            "json": _parsed(result) if self._schema is not None else None,
            "cost": result.cost.to_dict(),  # Of every try, and not of the last reply alone.
            "media": [
                {"mime_type": media.mime_type, "data": base64.b64encode(media.data).decode()}
                for media in (reply.media if reply else ())
            ],
        }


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
        error = failures.message(result.error) if result.error else ""
        answer = _parsed(result) if self._fields else None
        if not isinstance(answer, dict):
            answer = {}
            if text and not self._has_whole_answer:
                error = f"{error or 'it has no fields'}. The answer was: {text}"
        values = [result.item.get(key) for key in self._keys]
        values += [answer.get(field) for field in self._fields]
        values += [text] * self._has_whole_answer
        cost = f"{result.cost.total:f}".replace(".", self._point)
        return self._join(
            [*values, result.ok, error, cost + " or more" * (not result.cost.complete)]
        )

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


def _json_line(value: Json) -> str:
    return write_json(value, lambda plain: terminal.json_text(plain, indent=None)[:-1]) + "\n"
