"""A chat's tools: which of them it runs itself, and the running of one."""

from __future__ import annotations

import logging
from typing import Any

from .._errors import InvalidRequest, ToolError
from .._request import tool_entries
from .._turn.events import ToolResult
from .._turn.reply import ToolCall
from ..wire import Json
from .results import UNSENDABLE, tool_result

_log = logging.getLogger("gemini_ref")


class Toolbox:
    """The entries of `tools=`. `declared` is the same list with declarations for the functions."""

    def __init__(self, entries: Any) -> None:
        self.declared, self._functions = tool_entries.declare(entries)
        self._names = tool_entries.declared_names(self.declared)
        self._declared_as_dicts = set(self._names) - self._functions.keys()
        self._computer_use = tool_entries.functions_beside_computer_use(self.declared) is not None

    def is_manual(self, call: ToolCall) -> bool:
        """Whether a call waits for the application, instead of being run at once."""
        if call.name in self._functions:
            return self._functions[call.name].manual
        # The actions of computer use are calls to functions that nobody has declared.
        return call.name in self._declared_as_dicts or self._computer_use or not self._functions

    def has_function_for(self, call: ToolCall) -> bool:
        return call.name in self._functions

    def run(self, call: ToolCall) -> tuple[Json, ToolResult]:
        """Run a call. Whatever goes wrong, return the part that answers it and what came of it."""
        try:
            value = self._call(call)
            part = _as_result(call, value)
        except Exception as error:
            # The model is told only the type of most exceptions, so the rest is kept here.
            expected = isinstance(error, ToolError)
            name = type(error).__name__
            _log.warning("the tool %r failed with %s", call.name, name, exc_info=not expected)
            return tool_result(call, error=error), ToolResult(call, None, error)
        if isinstance(value, Exception):  # Returned and not raised, but sent as an error too.
            return part, ToolResult(call, None, value)
        return part, ToolResult(call, value, None)

    def _call(self, call: ToolCall) -> Any:
        if call.name not in self._functions:
            raise ToolError(
                f"There is no tool {call.name!r}. Use one of: {', '.join(self._names)}."
            )
        from .._schema.shapes import Mismatch  # Loaded already, to declare the function.

        try:
            ready = self._functions[call.name].bind(call.args)
        except Mismatch as mismatch:
            if any(problem.private for problem in mismatch.problems):
                _log.warning("a check of the arguments of %r raised", call.name, exc_info=True)
            raise ToolError(
                f"The arguments are wrong, so the tool was not run: {mismatch}"
            ) from None
        return ready()  # This is where a tool runs.


def _as_result(call: ToolCall, value: Any) -> Json:
    try:
        return tool_result(call, value)
    except InvalidRequest as error:
        raise ToolError(f"{UNSENDABLE}{error}") from None
