"""The options of a call. `Options` gives the type, check and destination of each."""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from .._errors import InvalidRequest
from .._schema.digits import builtin_number

Level = Literal[
    "off", "minimal", "low", "medium", "high", "xhigh", "max",
    "OFF", "MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH", "MAX",
]  # fmt: skip
Tier = Literal["standard", "flex", "priority", "STANDARD", "FLEX", "PRIORITY"]

_MAX_SECONDS = 1_000_000  # About 11 days. Sockets on some systems take nothing much longer.


class To(enum.Enum):
    """Where an option goes."""

    BODY = enum.auto()  # To `wire.encode_options`, under the same name. That leaf checks it.
    THINKING = enum.auto()  # To the thinking leaf, which checks it and makes `thinkingConfig`.
    POLICY = enum.auto()  # To the field of `Policy` with the same name, which has its default.
    CLIENT = enum.auto()  # To `prepare.py` itself.


class Check(NamedTuple):
    """A test of a value, and the words for a value that passes."""

    passes: Callable[[Any], bool]
    expected: str
    advice: str = ""  # For Python alone.


class Option(NamedTuple):
    """What the client knows about one option."""

    to: To
    check: Check | None = None  # Without one, the value is checked at its destination.
    alias_of: str | None = None
    rival: str | None = None  # An option that this one excludes, and replaces as a default.


def _is_seconds(value: Any) -> bool:
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    return is_number and 0 <= value <= _MAX_SECONDS


_FLAG = Check(lambda value: isinstance(value, bool), "true or false", "write True or False")
_COUNT = Check(lambda value: type(value) is int and value >= 0, "a whole number, 0 or more")
_BYTES = Check(lambda value: type(value) is int and value > 0, "a number of bytes")
_PAUSE = Check(_is_seconds, "a number of seconds")
_SECONDS = Check(
    lambda value: _is_seconds(value) and value > 0,
    f"a number of seconds above 0 and up to {_MAX_SECONDS:,}",
)
_DELIVERY = Check(lambda value: value in ("committed", "live"), "'committed' or 'live'")
_FORCE = Check(lambda value: value in ("level", "budget"), "'level' or 'budget'")
_TOOLS = Check(lambda value: isinstance(value, (list, tuple)), "a list of functions and dicts")


class Options(TypedDict, total=False):
    """The keyword options of `generate`, `stream`, `count_tokens`, `chat` and `map`.

    Each can also be given to the client, as a default. An option in a call replaces its default,
    and None unsets it. `help(Client.generate)` says what each one means.
    """

    system: Annotated[Any, Option(To.BODY)]
    max_output_tokens: Annotated[int | None, Option(To.BODY)]
    max_tokens: Annotated[int | None, Option(To.BODY, alias_of="max_output_tokens")]
    stop_sequences: Annotated[str | Sequence[str] | None, Option(To.BODY)]
    stop: Annotated[str | Sequence[str] | None, Option(To.BODY, alias_of="stop_sequences")]
    temperature: Annotated[float | None, Option(To.BODY)]
    top_p: Annotated[float | None, Option(To.BODY)]
    top_k: Annotated[int | None, Option(To.BODY)]
    seed: Annotated[int | None, Option(To.BODY)]
    # To a type checker, `Literal["a"]` and `A | B` are objects with nothing else in common.
    response_schema: Annotated[object, Option(To.BODY)]
    tools: Annotated[
        Sequence[Mapping[str, Any] | Callable[..., Any]] | None, Option(To.BODY, _TOOLS)
    ]
    tool_config: Annotated[Mapping[str, Any] | None, Option(To.BODY)]
    safety_settings: Annotated[
        Sequence[Mapping[str, Any]] | Mapping[str, str] | None, Option(To.BODY)
    ]
    cached_content: Annotated[str | Mapping[str, Any] | None, Option(To.BODY)]
    labels: Annotated[Mapping[str, str] | None, Option(To.BODY)]
    service_tier: Annotated[Tier | None, Option(To.BODY)]
    generation_config: Annotated[Mapping[str, Any] | None, Option(To.BODY)]
    extra_body: Annotated[Mapping[str, Any] | None, Option(To.BODY)]
    continuation_token: Annotated[str | None, Option(To.BODY)]

    thinking_level: Annotated[Level | None, Option(To.THINKING, rival="thinking_budget")]
    thinking_budget: Annotated[int | None, Option(To.THINKING, rival="thinking_level")]
    thinking_force: Annotated[Literal["level", "budget"] | None, Option(To.THINKING, _FORCE)]
    include_thoughts: Annotated[bool | None, Option(To.THINKING, _FLAG)]

    headers: Annotated[Mapping[str, str] | None, Option(To.CLIENT)]
    strict: Annotated[bool | None, Option(To.CLIENT, _FLAG)]

    unary: Annotated[bool | None, Option(To.POLICY, _FLAG)]
    timeout: Annotated[float | None, Option(To.POLICY, _SECONDS)]
    deadline: Annotated[float | None, Option(To.POLICY, _SECONDS)]
    max_retries: Annotated[int | None, Option(To.POLICY, _COUNT)]
    backoff: Annotated[float | None, Option(To.POLICY, _PAUSE)]
    retry_rate_limits: Annotated[bool | None, Option(To.POLICY, _FLAG)]
    automatic_continuation: Annotated[bool | None, Option(To.POLICY, _FLAG)]
    max_continuation_retries: Annotated[int | None, Option(To.POLICY, _COUNT)]
    max_response_bytes: Annotated[int | None, Option(To.POLICY, _BYTES)]
    delivery: Annotated[Literal["committed", "live"] | None, Option(To.POLICY, _DELIVERY)]


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()
}

# What other clients call our options.
_FOREIGN = {
    "system_instruction": "system",
    "response_json_schema": "response_schema",
    "response_format": "response_schema",
    "thinking_config": "thinking_level",
    "reasoning_effort": "thinking_level",
    "tool_choice": "tool_config",
}
_NATIVE = "native fields go in generation_config= or extra_body="
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_FRAMING_HEADERS = ("host", "content-length", "transfer-encoding", "connection")


def body_options() -> frozenset[str]:
    """Return the names of the options that end up in the request body."""
    return frozenset(name for name in OPTIONS if OPTIONS[name].to in (To.BODY, To.THINKING))


def going_to(destination: To, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `options` that have one destination."""
    return {name: value for name, value in options.items() if OPTIONS[name].to is destination}


def combine(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return `defaults` with `given` checked and laid over them. No alias or None is left.

    An option replaces its default whole, except `headers`, which add up.
    """
    options = dict(defaults)
    for name, value in _without_aliases(given).items():
        if value is None:
            options.pop(name, None)
            continue
        option = OPTIONS[name]
        value = builtin_number(value)
        if option.check and not option.check.passes(value):
            problem = f"{name} must be {option.check.expected}, not {_shown(value)}"
            raise InvalidRequest(problem, option=name, advice=option.check.advice)
        if option.rival:
            if given.get(option.rival) is not None:
                raise InvalidRequest(f"give {name} or {option.rival}, not both", option=name)
            options.pop(option.rival, None)
        if name == "headers":
            value = {**options.get(name, {}), **_headers(value)}
        options[name] = value
    return options


def _without_aliases(given: Mapping[str, Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for spelling, value in given.items():
        if spelling not in OPTIONS:
            raise _unknown(spelling)
        name = OPTIONS[spelling].alias_of or spelling
        if named.get(name) is None:
            named[name] = value
        elif value is not None and value != named[name]:
            alias = next(other for other in OPTIONS if OPTIONS[other].alias_of == name)
            raise InvalidRequest(f"{alias} is another name for {name}; give only one")
    return named


def _shown(value: object) -> str:
    """Return a wrong value for an error message. A tool can hold a credential (SECRET-2)."""
    if isinstance(value, (str, int, float)):
        return repr(value)
    return f"a {type(value).__name__}"


def _headers(headers: object) -> dict[str, str]:
    # SECRET-2: a value may be a credential, and so may a mistyped name, so neither is quoted.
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


def _unknown(name: str) -> InvalidRequest:
    """Return the error for an option that does not exist, with what to write in its place."""
    import difflib  # It is slow to import.

    problem = f"unknown option {name!r}"
    snake = re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name)
    if snake in _FOREIGN:
        ours = _FOREIGN[snake]
        return InvalidRequest(problem, option=ours, advice=f"write {ours}=")
    if snake == "config":
        return InvalidRequest(f"{problem}; give each option by itself", advice="each is a keyword")
    if snake == "stream":
        problem += "; answers always stream underneath"
        return InvalidRequest(problem, advice="for their pieces, write client.stream(...)")
    if close := difflib.get_close_matches(snake, OPTIONS, cutoff=0.75):
        return InvalidRequest(f"{problem}; did you mean {close[0]}?")
    return InvalidRequest(problem, option="generation_config", advice=_NATIVE)
