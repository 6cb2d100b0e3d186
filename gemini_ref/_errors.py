"""Every error that the client raises, and the care that keeps credentials out of their text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from ._turn.reply import Reply
    from .pricing import Cost


class GeminiError(Exception):
    """The root of this package's errors.

    Attributes:
        retryable: Whether the same request might succeed later.
        partial: The reply so far, which is never `ok`, or None.
        continuation_token: If it is set, it resumes the answer at the end of `partial`.
        option: The keyword argument that is at fault or that cures it, or None.
        advice: What to write in Python, or "". The error's text is `problem` and then this.
    """

    retryable: bool = False
    partial: Reply | None = None
    continuation_token: str | None = None

    def __init__(self, problem: str = "", *, option: str | None = None, advice: str = "") -> None:
        super().__init__(problem)
        self.option = option
        self.advice = advice

    @property
    def problem(self) -> str:
        """What went wrong, in words that hold for a user of the command too."""
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.problem}; {self.advice}" if self.advice else self.problem


class InvalidRequest(GeminiError, ValueError):
    """The caller's mistake. The request was not sent.

    It is `overridable` if only the models table stands in the way, so that `strict=False` sends it.
    """

    overridable: bool = False


class APIError(GeminiError):
    """Google said no, by HTTP status or inside the stream.

    Attributes:
        code: The HTTP status, such as 400.
        status: Google's name for it, such as "INVALID_ARGUMENT".
        message: Google's own words.
        details: The list of that name in Google's error.
        retry_after: The seconds that the server asked us to wait, or None.
        rate_limited: Whether this is a 429 that waiting can cure. A daily or zero quota, a
            spending cap and spent credit are not.
    """

    code: int | None = None
    status: str | None = None
    message: str = ""
    details: list[Any]
    retry_after: float | None = None
    rate_limited: bool = False

    def __init__(self, problem: str = "") -> None:
        super().__init__(problem)
        self.details = []


class NetworkError(GeminiError):
    """No connection, a time-out, or a response that was dropped or cut short.

    Attributes:
        timed_out: Whether `timeout` or `deadline` ran out.
        sent: False if the request cannot have reached the server.
    """

    retryable = True
    timed_out: bool = False
    sent: bool = True


class ProtocolError(GeminiError):
    """The answer is not Gemini's protocol, or is over a size limit (`over_limit`)."""

    over_limit: bool = False


class StopError(GeminiError):
    """The model stopped without a whole answer. That reply is `partial`.

    It is raised by `iter_text()`, `json()` and `raise_for_stop()`.
    """


class SchemaError(ProtocolError):
    """The answer is not JSON, or does not fit the type that was asked for. See `partial`."""


class ToolError(GeminiError):
    """A failure that a tool wants the model to hear about. Raise it inside the tool.

    The model is told its text. Of any other exception the model is told only the type, because
    its message could hold a password.
    """


class JobStopped(GeminiError):
    """A job from `Client.map` ended early. Rows that had finished are in its journal.

    At the cap, `option` is "max_cost". With `wait=False`, `rows_waiting` counts the rows that a
    batch has yet to answer. Otherwise `error` is the fault, and `rows` holds the indexes of the
    rows that met it. `spent` is the cost of the whole journal. `rows_done` counts the finished
    rows, and `rows_left` the others, if the number of items is known.
    """

    error: GeminiError | None = None
    spent: Cost
    rows_done: int = 0
    rows_left: int | None = None
    rows_waiting: int = 0
    rows: tuple[int, ...] = ()


_SECRET_WORDS = ("auth", "key", "token", "secret", "cookie", "password", "passwd", "credential")
_MIN_SECRET = 5  # Nothing shorter is a credential, and replacing it would garble ordinary words.
_MIN_WORD = 8
_MAX_EXCERPT = 1000


def is_secret_header(name: str) -> bool:
    """Return whether a header of this name is taken to hold a credential (SECRET-2)."""
    return any(word in name.lower() for word in _SECRET_WORDS)


def printable(text: str) -> str:
    """Return `text` with its control characters escaped, since one could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Redactor:
    """Knows the credentials of one call, and removes them from what the server says."""

    def __init__(self, header_values: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        for value in header_values:  # Such as "Bearer x", or "a=x; b=y".
            words = re.split(r"[\s;,=]+", value.strip())
            for secret in (value, words[-1], *(word for word in words if len(word) >= _MIN_WORD)):
                self.add(secret)

    def add(self, secret: str) -> None:
        """Remove this credential too from now on (SECRET-2)."""
        if len(secret) >= _MIN_SECRET:
            self._secrets.add(secret)

    def scrub(self, value: Any) -> Any:
        """Return a JSON value with every credential replaced."""
        if isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if isinstance(value, str):
            for secret in sorted(self._secrets, key=len, reverse=True):
                for spelling in (secret, quote(secret, safe=""), secret.replace("/", "\\/")):
                    value = value.replace(spelling, "[redacted]")
        return value

    def excerpt(self, text: str) -> str:
        """Return the start of `text` as one printable line. Scrubbing comes before the cut."""
        text = self.scrub(text)
        line = printable(" ".join(text[:_MAX_EXCERPT].split()))
        return f"{line}..." if len(text) > _MAX_EXCERPT else line
