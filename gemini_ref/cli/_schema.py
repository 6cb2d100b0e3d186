"""Checks an answer against --schema, since Google does not always keep to one."""

from __future__ import annotations

from .._errors import SchemaError
from .._turn.reply import Reply, Stop, as_failure
from ..wire import Json


class AnswerCheck:
    """The schema among a call's options, if it has one. One that cannot be checked is refused."""

    def __init__(self, options: Json) -> None:
        schema = options.get("response_schema")
        self._checker = None
        if schema is not None:
            from .._schema.checker import Checker  # Most runs start sooner without it.

            self._checker = Checker(schema)

    def misfit(self, reply: Reply | None, text: str) -> SchemaError | None:
        """Return the error if `reply` finishes an answer, `text`, that does not fit."""
        if self._checker is None or reply is None or reply.stop is not Stop.STOP:
            return None
        from .._schema import answers, values  # They are slow to import.

        try:
            problem = self._checker.problem(answers.read(text))
        except values.Mismatch as mismatch:
            problem = str(mismatch)
        if problem is None:
            return None
        error = SchemaError(f"--schema is not met: {problem}")
        error.partial = as_failure(reply, str(error))
        return error
