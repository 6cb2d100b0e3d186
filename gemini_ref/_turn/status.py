"""Reads Google's errors, whether they come with an HTTP status or inside a stream."""

import re
from datetime import timezone
from typing import Any

from .._errors import APIError, GeminiError, ProtocolError, Redactor
from .._rules.tables import BUNDLED, Tables
from ..response import Json, ResponseError, objects

_SECONDS = r"[0-9]{1,12}(\.[0-9]{1,9})?"


def api_error(
    document: Any,
    redactor: Redactor,
    *,
    http_status: int | None = None,
    retry_after: float | None = None,
    tables: Tables = BUNDLED,
) -> APIError:
    """Return the error that `document` describes: parsed JSON of any shape, or a body's text."""
    fields = redactor.scrub(_error_object(document))  # SECRET-2
    table = {**BUNDLED["outcomes"], **tables["outcomes"]}  # A caller's may have only `rows`.
    retried = table["retried"]
    status = fields.get("status")
    if not isinstance(status, str):
        status = None
    code = http_status or fields.get("code")
    if type(code) is not int:
        code = _code_of(status, retried)
    message = str(fields.get("message") or "")
    quotas, has_zero_quota = _quotas(fields)

    text = redactor.excerpt(f"{code or 'error'} {status or ''}") + ": "
    text += redactor.excerpt(message) or "(no message)"
    if quotas:
        text += f" (quota: {redactor.excerpt(quotas)})"
    if code in range(300, 400):
        text += " (redirects are not followed; check base_url)"  # SECRET-3
    error = APIError(text)
    error.code, error.status, error.message = code, status, message
    if isinstance(fields.get("details"), list):
        error.details = fields["details"]
    error.retry_after = _longest_wait(fields, retry_after)

    error.retryable = any(row["code"] == code for row in retried)  # RETRY-2
    if http_status is None and code is not None and code < 100:  # gRPC's number, not HTTP's.
        error.retryable = any(row["status"] and row["status"] == status for row in retried)
    if code == 429:
        # A daily quota also comes with a delay of seconds, although it lasts until midnight.
        lasting = re.search(table["lasting"]["pattern"], f"{quotas} {message}", re.IGNORECASE)
        error.rate_limited = not (has_zero_quota or lasting)  # RETRY-5
    return error


def retry_after_seconds(header: str | None, now: float) -> float | None:
    """Read a `Retry-After` header, which holds seconds or a date. `now` is Unix time."""
    if header is None:
        return None
    if re.fullmatch(_SECONDS, header.strip()):
        return float(header)
    from email.utils import parsedate_to_datetime  # Slow to import.

    try:
        moment = parsedate_to_datetime(header)
        return max(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() - now, 0)
    except (ValueError, OverflowError):
        return None


def _error_object(document: Any) -> Json:
    """Return the `{"code", "message", "status"}` of a body, whatever its shape (ERR-1, ERR-3)."""
    if isinstance(document, list) and document:
        document = document[0]
    if isinstance(document, dict):
        document = document.get("error", document)
    if isinstance(document, dict):
        return document
    return {"message": document}


def _code_of(status: str | None, retried: list[Json]) -> int | None:
    """Return the HTTP code for an error in a stream that names only its status."""
    if status == "RESOURCE_EXHAUSTED":
        return 429
    return next((row["code"] for row in retried if status and row["status"] == status), None)


def _quotas(fields: Json) -> tuple[str, bool]:
    """Return the names of the quotas that were exceeded, and whether any of them is zero."""
    exceeded = []
    for detail in objects(fields, "details"):
        for violation in objects(detail, "violations"):
            exceeded.append((violation.get("quotaId"), violation.get("quotaValue")))
        metadata = detail.get("metadata")
        if isinstance(metadata, dict):
            exceeded.append((metadata.get("quota_limit"), metadata.get("quota_limit_value")))
    names = ", ".join(str(name) for name, _ in exceeded if name)
    return names, any(limit in ("0", 0) for _, limit in exceeded)


def _longest_wait(fields: Json, header_wait: float | None) -> float | None:
    """Return the longer of the waits in `Retry-After` and `RetryInfo` (RETRY-3)."""
    waits = [] if header_wait is None else [header_wait]
    for detail in objects(fields, "details"):
        delay = re.fullmatch(f"({_SECONDS})s", str(detail.get("retryDelay")))
        if delay:
            waits.append(float(delay[1]))
    return max(waits, default=None)


def translated(error: ResponseError, redactor: Redactor, tables: Tables) -> GeminiError:
    """Return this package's error for one that `response.py` raised."""
    if error.error is not None:  # ERR-4
        return api_error({"error": error.error}, redactor, tables=tables)
    return ProtocolError(str(error))  # END-6
