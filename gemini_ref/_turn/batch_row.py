"""Reads a response that took no turn of ours, because Google's Batch service fetched it."""

from __future__ import annotations

from typing import Any

from .. import response
from .._errors import ProtocolError, Redactor
from .._rules.bills import Terms
from ..response import Assembler, ResponseError
from .ledger import Ledger
from .reply import Reply
from .status import translated


def reply_from_response(parsed: Any, terms: Terms, redactor: Redactor) -> Reply:
    """Return the reply for a whole response that came some other way, such as a row of a batch.

    It is judged as a unary call's would be, and may raise the same errors. No hop is followed.
    """
    table = terms.tables["outcomes"]
    assembler = Assembler(table)
    try:
        assembler.add(parsed)
    except ResponseError as error:
        raise translated(error, redactor, terms.tables) from None
    finish_reason = assembler.finish_reason
    resumable = finish_reason is not None and response.stop_for(table, finish_reason) != "stop"
    ledger = Ledger().keeping(assembler.snapshot(), assembler.token if resumable else None)
    if assembler.is_whole():
        return ledger.reply(terms, redactor, finish_reason=finish_reason)
    unfinished = ProtocolError("the response has no finish reason")  # END-5
    unfinished.partial = ledger.reply(terms, redactor, finish_reason=None, failure=str(unfinished))
    raise unfinished
