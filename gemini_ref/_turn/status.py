"""Reads Google's error documents, whether they come with an HTTP status or inside a stream."""

from __future__ import annotations

import contextlib
import re
from datetime import timezone
from typing import Any

from .._errors import APIError, Redactor
from .._rules.tables import BUNDLED, Tables
from .parsing import objects

_RETRYABLE = (408, 500, 502, 503, 504)
# For errors in a stream that name a status but no code.
_CODES = {"RESOURCE_EXHAUSTED": 429, "INTERNAL": 500, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504}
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
    if isinstance(document, list) and document:
        document = document[0]
    found = document.get("error", document) if isinstance(document, dict) else document
    fields = redactor.scrub(found if isinstance(found, dict) else {"message": found})
    status = fields["status"] if isinstance(fields.get("status"), str) else None
    code = http_status or fields.get("code")
    code = code if type(code) is int else _CODES.get(status or "")
    message = str(fields.get("message") or "")
    details = fields["details"] if isinstance(fields.get("details"), list) else []

    quotas = []
    used_up = re.search(r"\blimit: 0(?![0-9.]*[1-9])", message) is not None
    for detail in objects(fields, "details"):
        delay = re.fullmatch(f"({_SECONDS})s", str(detail.get("retryDelay")))
        if delay:
            retry_after = max(retry_after or 0, float(delay[1]))
        for violation in objects(detail, "violations"):
            quotas.append(violation.get("quotaId"))
            used_up |= violation.get("quotaValue") in ("0", 0)
        if isinstance(metadata := detail.get("metadata"), dict):
            quotas.append(metadata.get("quota_limit"))
            used_up |= metadata.get("quota_limit_value") in ("0", 0)
    names = ", ".join(str(quota) for quota in quotas if quota)

    text = redactor.excerpt(f"{code or 'error'} {status or ''}") + ": "
    text += redactor.excerpt(message) or "(no message)"
    if names:
        text += f" (quota: {redactor.excerpt(names)})"
    if code in range(300, 400):
        text += " (redirects are not followed; check base_url)"
    error = APIError(text)
    error.code, error.status, error.message, error.details = code, status, message, details
    error.retry_after = retry_after
    error.retryable = code in _RETRYABLE or (status == "UNAVAILABLE" and http_status is None)
    # A daily quota also comes with a delay of seconds, although it lasts until midnight.
    error.rate_limited = code == 429 and not used_up and "PerDay" not in names
    return error


def retry_after_seconds(header: str | None, now: float) -> float | None:
    """Read a `Retry-After` header, which holds seconds or a date. `now` is Unix time."""
    if header is None:
        return None
    if re.fullmatch(_SECONDS, header.strip()):
        return float(header)
    from email.utils import parsedate_to_datetime

    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(header)
        return max(moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() - now, 0)
    return None
