"""How one call is retried, limited and delivered: its options, with the defaults filled in."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from .options import To, going_to

_SMALL_RESPONSE = 5_000_000  # Bytes.


class Policy(NamedTuple):
    """The rules for one call. Each field but the last is the option of that name."""

    max_retries: int = 2
    max_continuation_retries: int = 2
    backoff: float = 1.0
    retry_rate_limits: bool = False
    timeout: float = 1200
    deadline: float = math.inf
    max_response_bytes: int = 64 * 1024 * 1024
    unary: bool = False
    automatic_continuation: bool = True
    delivery: str = "live"
    long_decode: bool = False  # The model is known to answer in several hops.


def answer_policy(options: Mapping[str, Any], *, long_decode: bool) -> Policy:
    """Return the policy for a request that the model answers."""
    fields = going_to(To.POLICY, options)
    if "max_retries" in fields:
        fields.setdefault("max_continuation_retries", fields["max_retries"])
    if long_decode:
        # Text waits for its checkpoint, so that a dropped hop can be resumed with no repeat.
        fields.setdefault("delivery", "committed")
    follows_hops = long_decode and fields.get("automatic_continuation") is not False
    if fields.get("unary") and not follows_hops:
        fields.setdefault("max_response_bytes", _SMALL_RESPONSE)  # LIMIT-4
    return Policy(**fields, long_decode=long_decode)
