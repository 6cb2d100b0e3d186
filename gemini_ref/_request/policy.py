"""The options that control the client, with their defaults filled in."""

import math
from typing import NamedTuple


class Policy(NamedTuple):
    """How one call is retried, limited and delivered. Each field is the option of that name."""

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
    long_decode: bool = False  # Not an option: the model is known to answer in several hops.
