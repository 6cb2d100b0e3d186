"""The options of a call: their types, their aliases, and how they combine with defaults."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from .._errors import InvalidRequest

Level = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]


class Options(TypedDict, total=False):
    """Each can be a client's default. None in a call unsets the default. See docs/calls.md."""

    system: Any
    max_output_tokens: int | None
    max_tokens: int | None
    stop_sequences: str | Sequence[str] | None
    stop: str | Sequence[str] | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    seed: int | None
    thinking_level: Level | str | None
    thinking_budget: int | None
    thinking_force: Literal["level", "budget"] | None
    include_thoughts: bool | None
    response_schema: Mapping[str, Any] | type | None
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]] | None
    tool_config: Mapping[str, Any] | None
    safety_settings: Sequence[Mapping[str, Any]] | Mapping[str, str] | None
    cached_content: str | Mapping[str, Any] | None
    labels: Mapping[str, str] | None
    service_tier: Literal["standard", "flex", "priority"] | None
    generation_config: Mapping[str, Any] | None
    extra_body: Mapping[str, Any] | None
    continuation_token: str | None
    # The rest control the client, and are not part of the request body.
    headers: Mapping[str, str] | None
    unary: bool | None
    strict: bool | None
    timeout: float | None
    deadline: float | None
    max_retries: int | None
    max_continuation_retries: int | None
    backoff: float | None
    retry_rate_limits: bool | None
    max_response_bytes: int | None
    automatic_continuation: bool | None
    delivery: Literal["committed", "live"] | None


_NAMES = tuple(Options.__annotations__)
BODY_OPTIONS = _NAMES[: _NAMES.index("headers")]
_ALIASES = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}
_RIVALS = {"thinking_level": "thinking_budget", "thinking_budget": "thinking_level"}
_FOREIGN = {
    "system_instruction": "system=",
    "response_json_schema": "response_schema=",
    "response_format": "response_schema=",
    "thinking_config": "thinking_level= or thinking_budget=",
    "reasoning_effort": "thinking_level=",
    "tool_choice": "tool_config=",
    "config": "each option as a keyword",
    "stream": "client.stream(...)",
}
_MAX_SECONDS = 1_000_000  # About 11 days. Sockets on some systems take nothing much longer.
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_FRAMING_HEADERS = ("host", "content-length", "transfer-encoding", "connection")


def _is_seconds(value: Any) -> bool:
    return (
        type(value) is not bool and isinstance(value, (int, float)) and 0 <= value <= _MAX_SECONDS
    )


_Check = tuple[Callable[[Any], bool], str]
_FLAG: _Check = (lambda value: isinstance(value, bool), "True or False")
_COUNT: _Check = (lambda value: type(value) is int and value >= 0, "a whole number, 0 or more")
_SECONDS: _Check = (
    lambda value: _is_seconds(value) and value > 0,
    f"a number of seconds above 0 and up to {_MAX_SECONDS:,}",
)
_CHECKS: dict[str, _Check] = {
    "unary": _FLAG,
    "strict": _FLAG,
    "include_thoughts": _FLAG,
    "retry_rate_limits": _FLAG,
    "automatic_continuation": _FLAG,
    "timeout": _SECONDS,
    "deadline": _SECONDS,
    "backoff": (_is_seconds, "a number of seconds"),
    "max_retries": _COUNT,
    "max_continuation_retries": _COUNT,
    "max_response_bytes": (lambda value: type(value) is int and value > 0, "a number of bytes"),
    "delivery": (lambda value: value in ("committed", "live"), "'committed' or 'live'"),
}


def combine(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return `defaults` with `given` checked and laid over them, under canonical names.

    An option replaces its default whole, except `headers`, which add up.
    """
    options = dict(defaults)
    for name, value in given.items():
        if name not in _NAMES:
            raise InvalidRequest(f"unknown option {name!r}; {_advice(name)}")
        if name in _ALIASES:
            alias, name = name, _ALIASES[name]
            if given.get(name) is not None:
                if value is not None and value != given[name]:
                    raise InvalidRequest(f"{alias} is another name for {name}; give only one")
                continue
        if value is None:
            if not any(given.get(a) is not None for a in _ALIASES if _ALIASES[a] == name):
                options.pop(name, None)
            continue
        if name in _CHECKS and not _CHECKS[name][0](value):
            raise InvalidRequest(f"{name} must be {_CHECKS[name][1]}, not {value!r}")
        if name in _RIVALS:
            if given.get(_RIVALS[name]) is not None:
                raise InvalidRequest("give thinking_level or thinking_budget, not both")
            options.pop(_RIVALS[name], None)
        if name == "headers":
            value = {**options.get(name, {}), **_headers(value)}
        options[name] = value
    return options


def _headers(headers: object) -> dict[str, str]:
    # A value may be a credential, and so may a name that was mistyped, so neither is quoted.
    if not isinstance(headers, Mapping):
        raise InvalidRequest("headers must be a dict of strings")
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise InvalidRequest("headers has a name that HTTP does not allow")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise InvalidRequest(f"the header {name} must be a string of printable ASCII")
        if name.lower() in _FRAMING_HEADERS:
            raise InvalidRequest(f"the header {name} is set by the client; remove it")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _advice(name: str) -> str:
    import difflib

    snake = re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name)
    if snake in _FOREIGN:
        return f"write {_FOREIGN[snake]}"
    close = difflib.get_close_matches(snake, _NAMES, n=1, cutoff=0.75)
    native = "native fields go in generation_config= or extra_body="
    return f"did you mean {close[0]}? ({native})" if close else native
