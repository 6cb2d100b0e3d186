"""Sorts a fault: it is the row's own, a passing one (JOB-3), or every row's (JOB-4)."""

from __future__ import annotations

import re
from typing import Any

from .._errors import APIError, GeminiError, InvalidRequest, NetworkError, ProtocolError
from .results import JobResult

_ROW_CODES = (400, 413, 422)  # The request itself is wrong, and would be refused again.
_SHARED_CODES = (401, 402, 403, 404, 405, 407, 429)
# Google answers a bad key, a barred country and a wrong cache with a 400, like a bad prompt.
_SHARED_400 = re.compile(r"api.?key|location is not supported|cached.?content|model name", re.I)
_ABOUT_A_FILE = re.compile(r"\bfiles?\b|\bobjects?\b|\bbucket\b|gs://|\bur[il]\b|\bvideo\b", re.I)
_FIRST_ROWS = 25


def is_shared(error: GeminiError, body: bytes) -> bool:
    """Whether every other row would fail as the one with this request `body` did."""
    if isinstance(error, InvalidRequest):  # Such as a closed client, or a token function's fault.
        return True
    if isinstance(error, NetworkError):
        return not error.sent
    if not isinstance(error, APIError) or error.code is None or error.rate_limited:
        return False
    names_a_file = b'"fileData"' in body or b'"file_data"' in body
    if names_a_file and error.code in (400, 403, 404) and _ABOUT_A_FILE.search(error.message):
        return False  # This row's file has expired, or is barred.
    if error.code == 400:
        return error.status == "FAILED_PRECONDITION" or bool(_SHARED_400.search(error.message))
    return error.code in _SHARED_CODES or 300 <= error.code < 400


def is_final(error: GeminiError, body: bytes = b"") -> bool:
    """Whether the row is not to be bought again: it would fail again, or its answer was whole."""
    if error.partial is not None and error.partial.finish_reason is not None:
        return True  # ERR-4: the error came after the model had finished.
    if isinstance(error, APIError):
        return error.code in _ROW_CODES and not is_shared(error, body)
    return isinstance(error, ProtocolError) and error.over_limit


class FirstRows:
    """Notices a 400 that is about the options, such as a schema that Google cannot serve.

    Its words do not say so. But the first rows that a run sends are then all refused with them.
    """

    def __init__(self) -> None:
        self._refusals: list[str | None] = []  # None for a row that was not refused.

    def all_refused_alike(self, result: JobResult[Any]) -> bool:
        """Take the next result in order, and return whether it is the one that shows the fault."""
        error, refusals = result.error, self._refusals
        if len(refusals) == _FIRST_ROWS or result.reused or isinstance(error, InvalidRequest):
            return False
        refusals.append(str(error) if isinstance(error, APIError) and error.code == 400 else None)
        return refusals[0] is not None and refusals.count(refusals[0]) == _FIRST_ROWS
