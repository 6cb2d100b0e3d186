"""Reads a response that took no turn of ours, because Google's Batch service fetched it."""

from typing import Any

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
    assembler = Assembler(terms.tables["outcomes"])
    try:
        assembler.add(parsed)
    except ResponseError as error:
        raise translated(error, redactor, terms.tables) from None
    ledger = Ledger(terms, redactor).keeping(assembler.snapshot(), assembler.continuation_token)
    if assembler.is_whole():
        return ledger._replace(finish_reason=assembler.finish_reason).reply()
    unfinished = ProtocolError("the response has no finish reason")  # END-5
    unfinished.partial = ledger.reply(str(unfinished))
    raise unfinished
