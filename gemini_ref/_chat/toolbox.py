"""A chat's tools: which of them it runs itself, and the running of one."""

import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from .._errors import InvalidRequest, ToolError
from .._http.session import log
from .._request import tool_entries
from .._schema.mismatch import Mismatch
from .._turn.events import ToolResult
from .._turn.reply import ToolCall
from ..wire import Json
from .results import NOT_RUN, UNSENDABLE, tool_result


class Toolbox:
    """The entries of `tools=`. `declared` is the same list with declarations for the functions."""

    def __init__(self, entries: Any) -> None:
        self.declared, self._functions = tool_entries.declare(entries)
        self._names = tool_entries.declared_names(self.declared)
        self._computer_use = tool_entries.functions_beside_computer_use(self.declared) is not None

    def waits(self, call: ToolCall) -> bool:
        """Whether a call waits for the application, instead of being answered at once."""
        function = self._functions.get(call.name)
        if function is None:
            # The actions of computer use are calls to functions that nobody has declared.
            return call.name in self._names or self._computer_use or not self._functions
        if function.manual:
            with contextlib.suppress(Exception):  # CHAT-9: `run` tells the model what is wrong.
                function.bind(call.args)
                return True
        return False

    def has_function_for(self, call: ToolCall) -> bool:
        return call.name in self._functions

    def run(self, call: ToolCall, *, approved: bool = False) -> tuple[Json, ToolResult, bool]:
        """Run a call. Whatever goes wrong, return its result, its event and whether it started."""
        started = False
        try:
            ready = self._bind(call, approved)
            started = True
            value = ready()  # This is where a tool runs.
            part = _as_result(call, value)
        except Exception as error:
            # The model is told only the type of most exceptions, so the rest is kept here.
            expected = isinstance(error, ToolError)
            name = type(error).__name__
            log.warning("the tool %r failed with %s", call.name, name, exc_info=not expected)
            return tool_result(call, error=error), ToolResult(call, None, error), started
        if isinstance(value, Exception):  # Returned and not raised, but sent as an error too.
            return part, ToolResult(call, None, value), started
        return part, ToolResult(call, value, None), started

    def _bind(self, call: ToolCall, approved: bool) -> Callable[[], Any]:
        """Return a call ready to run, or raise the reason why it may not."""
        if call.name not in self._functions:
            raise ToolError(
                f"There is no tool {call.name!r}. Use one of: {', '.join(self._names)}."
            )
        try:
            ready = self._functions[call.name].bind(call.args)
        except Mismatch as mismatch:
            if any(problem.private for problem in mismatch.problems):
                log.warning("a check of the arguments of %r raised", call.name, exc_info=True)
            problem = f"The arguments are wrong, so the tool was not run: {mismatch}"
            raise ToolError(problem) from None
        if self._functions[call.name].manual and not approved:
            raise ToolError(NOT_RUN)  # A validator refused these arguments before, but not now.
        return ready


def _as_result(call: ToolCall, value: Any) -> Json:
    try:
        return tool_result(call, value)
    except InvalidRequest as error:
        # A coroutine that is never awaited has done nothing.
        opening = "The tool was not run: " if isinstance(value, Coroutine) else UNSENDABLE
        raise ToolError(f"{opening}{error}") from None
