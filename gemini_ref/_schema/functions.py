"""A Python function as a tool: its declaration, and calling it with the model's arguments."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json
from . import cache, constraints, converters, dialect, docstrings, hints
from .delegation import has_validator
from .describer import Describer
from .digits import as_parsed, builtin_number
from .mismatch import Mismatch, about
from .wrappers import Unwrapped

_NAME = r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
# `asyncio.run` alone fails where a loop is running already, as in a notebook.
_RUN_ASYNC = "ThreadPoolExecutor().submit(asyncio.run, coroutine).result()"


class Signature(NamedTuple):
    """All that is worked out about a tool. It does not refer to the tool itself."""

    declaration: Json
    convert: Callable[[Json], Any]  # Returns the keyword arguments, or raises `Mismatch`.
    # The name and default of each parameter that goes by position. It is None if the tool is a
    # model of pydantic's, because then to check the arguments is to call it.
    by_position: list[tuple[str, Any]] | None


class Function:
    """A tool that is written in Python: a function, a method, a partial or any other callable.

    `name` is what the model calls it by, and `manual` says whether its calls wait for the
    application. `declaration` is cached and shared, so it must never be changed.
    """

    def __init__(self, tool: Callable[..., Any]) -> None:
        layers = Unwrapped(tool)
        self._tool, self._bound = tool, layers.bound
        self._signature: Signature = layers.marks.get("signature") or _signature_of(layers)
        self.declaration = self._signature.declaration
        self.name: str = self.declaration["name"]
        self.manual = "manual" in layers.marks

    def bind(self, args: Json) -> Callable[[], Any]:
        """Return the call, ready to run. TYPE-1: raises `Mismatch` if the arguments do not fit."""
        with about("the call"):
            arguments = self._signature.convert(as_parsed(args))
        if self._signature.by_position is None:
            return lambda: arguments
        # TYPE-10: a declaration that the application wrote may allow any name.
        for _, names in self._bound:
            if taken := arguments.keys() & names:
                raise Mismatch(f"the call has an unknown {min(taken)!r}")
        positional = [arguments.pop(name, default) for name, default in self._signature.by_position]
        return functools.partial(self._tool, *positional, **arguments)


def check_tool(name: Any, layers: Unwrapped) -> None:
    """Refuse a name that Google does not take, and a function that returns before it has run."""
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise InvalidRequest("its name must be up to 128 ASCII letters, digits and underscores")
    if inspect.iscoroutinefunction(layers.host) or inspect.isasyncgenfunction(layers.host):
        raise InvalidRequest(f"it is async; wrap it in a plain function that returns {_RUN_ASYNC}")
    if inspect.isgeneratorfunction(layers.host):
        raise InvalidRequest("it is a generator; return a list instead")


def _signature_of(layers: Unwrapped) -> Signature:
    entries = cache.entries_of(layers.host) if layers.host else cache.Entries()
    key = (layers.name, layers.doc, layers.bound, layers.by_position, layers.validates)
    try:
        return entries.current(key, lambda sources: _describe(layers, sources), layers.facts)
    except InvalidRequest as error:
        raise InvalidRequest(f"{layers.name} cannot be a tool: {error}") from error.__cause__


def _describe(layers: Unwrapped, sources: cache.Sources) -> Signature:
    check_tool(layers.name, layers)
    if sys.flags.optimize >= 2 and not layers.doc:
        raise InvalidRequest(
            "python -OO removes docstrings, so the model would not know what it does; "
            "run with -O instead, or set its __doc__"
        )
    description, notes = docstrings.read(layers.doc or "")
    # The parameters of a class or an object are usually described in `__init__` or `__call__`.
    notes = {**docstrings.read(layers.core.__doc__ or "")[1], **notes}

    describer = Describer(sources)
    by_position = None
    if layers.is_model:
        converter = _model_converter(layers, describer)
    else:
        fields, by_position = _open_fields(layers, sources)
        members = []
        for member, field in zip(describer.members(fields), fields, strict=True):
            if note := notes.get(field.name):
                member = member._replace(converter=constraints.apply(member.converter, [note]))
            if layers.validates:
                member = _for_validate_call(member, has_validator(field, sources))
            members.append(member)
        converter = converters.record(members, dict, null_is_default=True)
    converter = describer.finish(converter, dialect.PARAMETER_KEYWORDS)

    declaration: Json = {"name": layers.name}
    if description:
        declaration["description"] = description
    declaration["parametersJsonSchema"] = converter.schema
    return Signature(declaration, converter.convert, by_position)


def _for_validate_call(member: converters.Member, is_changed: bool) -> converters.Member:
    """Return a parameter as pydantic's `validate_call` takes it: by alias, and with no default.

    A validator that changes the value would do so twice, so then the value goes on as it came.
    """
    check = member.converter.convert

    def convert(value: Any) -> Any:
        converted = check(value)
        return value if is_changed else converted

    converter = member.converter._replace(convert=convert)
    return member._replace(name=member.key, converter=converter, make_default=None)


def _model_converter(layers: Unwrapped, describer: Describer) -> converters.Converter:
    converter = describer.converter(layers.core, hints.Site({}))
    if layers.bound or layers.host is not layers.core or converter.schema.get("type") != "object":
        raise InvalidRequest("a wrapped, recursive or root model needs a function that takes it")
    return converter


def _open_fields(
    layers: Unwrapped, sources: cache.Sources
) -> tuple[list[hints.Field], list[tuple[str, Any]]]:
    """Return the parameters that the model fills in, and those of them that go by position.

    TYPE-10: what a partial or a method binds is the application's business. The model neither sees
    nor sets it, and its annotation is never evaluated.
    """
    if layers.has_fields:
        return _unbound(hints.fields_of(layers.core, (), sources), layers), []

    parameters = _unbound(hints.parameters(layers.core), layers)
    written = inspect.unwrap(layers.core)  # `functools.wraps` brings annotations from elsewhere.
    local = {each.__name__: each for each in getattr(written, "__type_params__", ())}
    site = hints.Site(getattr(written, "__globals__", {}), local)
    # What follows a parameter that was bound by keyword can only go by keyword too.
    all_by_position = layers.by_position and not any(names for _, names in layers.bound)
    fields, by_position = [], []
    for parameter in parameters:
        name, annotation, default = parameter.name, parameter.annotation, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InvalidRequest(f"{parameter} stands for any number of arguments; name each one")
        if annotation is parameter.empty:
            annotation = type(builtin_number(default))
            if annotation not in (str, int, float, bool):
                raise InvalidRequest(f"the parameter {name} needs a type annotation")
        fields.append(hints.Field(name, annotation, site, default is parameter.empty, default))
        may_go_by_position = parameter.kind is not parameter.KEYWORD_ONLY
        if parameter.kind is parameter.POSITIONAL_ONLY or (may_go_by_position and all_by_position):
            by_position.append((name, default))
    return fields, by_position


def _unbound(parameters: list[Any], layers: Unwrapped) -> list[Any]:
    for count, names in reversed(layers.bound):
        kinds = [getattr(each, "kind", None) for each in parameters[:count]]
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            break  # It would take all the rest, and is refused.
        parameters = [each for each in parameters[count:] if each.name not in names]
    return parameters
