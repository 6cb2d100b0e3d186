"""A chat's tools: which of them it runs itself, and how."""

from __future__ import annotations

from typing import Any

from .._errors import InvalidRequest
from .._http.session import log
from .._request import tool_entries
from .._turn.reply import ToolCall
from ..wire import Json, field
from .results import tool_result

UNSENDABLE = "The tool ran, but its result cannot be sent: "


class Toolbox:
    def __init__(self, entries: Any) -> None:
        self.declared, self._functions = tool_entries.declare(entries)
        names = tool_entries.declared_names(self.declared)
        for name in names:
            if names.count(name) > 1:
                raise InvalidRequest(f"two tools are named {name}; rename one")
        self._native = set(names) - set(self._functions)
        self._computer_use = any(field(entry, "computerUse") is not None for entry in entries)

    def is_manual(self, call: ToolCall) -> bool:
        """Whether the application answers this call. Computer use has names that none declares."""
        if call.name in self._functions:
            return False
        return call.name in self._native or self._computer_use or not self._functions

    def run(self, call: ToolCall) -> Json:
        """Return the part that answers a call, whatever goes wrong."""
        if call.name not in self._functions:
            known = ", ".join([*self._functions, *sorted(self._native)])
            return tool_result(call, error=f"There is no tool {call.name!r}. Use one of: {known}.")
        stage = "The arguments are wrong, so the tool was not run: "
        try:
            bound = self._functions[call.name].bind(call.args)
            stage = ""
            value = bound()
            stage = UNSENDABLE
            return tool_result(call, value)
        except Exception as error:
            log.warning("the tool %s failed with %s", call.name, type(error).__name__)
            return tool_result(call, error=f"{stage}{error}" if stage else error)
