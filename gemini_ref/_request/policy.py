"""How one call is retried, limited and delivered: its options, with the defaults filled in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .options import OPTIONS, To, going_to, value_of

_SMALL_RESPONSE = 5_000_000  # Bytes.


class Policy(NamedTuple):
    """The rules for one call. Each field but the last is the option of that name."""

    max_retries: int = OPTIONS["max_retries"].default
    max_continuation_retries: int = OPTIONS["max_continuation_retries"].default
    backoff: float = OPTIONS["backoff"].default
    retry_rate_limits: bool = OPTIONS["retry_rate_limits"].default
    timeout: float = OPTIONS["timeout"].default
    deadline: float = OPTIONS["deadline"].default
    max_response_bytes: int = OPTIONS["max_response_bytes"].default
    unary: bool = OPTIONS["unary"].default
    automatic_continuation: bool = OPTIONS["automatic_continuation"].default
    delivery: str = OPTIONS["delivery"].default
    long_decode: bool = False  # The model is known to answer in several hops.


def answer_policy(options: Mapping[str, Any], *, long_decode: bool) -> Policy:
    """Return the policy for a request that the model answers."""
    fields = going_to(To.POLICY, options)
    fields.setdefault("max_continuation_retries", value_of("max_retries", options))
    if long_decode:
        # Text waits for its checkpoint, so that a dropped hop can be resumed with no repeat.
        fields.setdefault("delivery", "committed")
    follows_hops = long_decode and value_of("automatic_continuation", options)
    if value_of("unary", options) and not follows_hops:
        fields.setdefault("max_response_bytes", _SMALL_RESPONSE)  # LIMIT-4
    return Policy(**fields, long_decode=long_decode)


def call_policy(options: Mapping[str, Any]) -> Policy:
    """Return the policy for any other request, such as a count or an upload."""
    return answer_policy({**options, "unary": True}, long_decode=False)
