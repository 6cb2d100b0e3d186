"""Checks an answer against --schema, since Google does not always keep to one."""

from .. import _schema
from .._errors import SchemaError
from .._schema.mismatch import Mismatch
from .._turn.reply import Reply, Stop, as_failure
from ..wire import Json


class AnswerCheck:
    """The schema among a call's options, if it has one. One that cannot be checked is refused."""

    def __init__(self, options: Json) -> None:
        schema = options.get("response_schema")
        self._checker = None if schema is None else _schema.checker.Checker(schema)

    def misfit(self, reply: Reply | None, text: str) -> SchemaError | None:
        """Return the error if `reply` finishes an answer, `text`, that does not fit."""
        if self._checker is None or reply is None or reply.stop is not Stop.STOP:
            return None
        try:
            _schema.answers.read_answer(text, self._checker)
        except Mismatch as mismatch:
            error = SchemaError(f"--schema is not met: {mismatch}")
            error.partial = as_failure(reply, str(error))
            return error
        return None
