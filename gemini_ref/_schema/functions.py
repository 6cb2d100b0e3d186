"""A Python function as a tool: its declaration, and calling it with the model's arguments."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from .._errors import InvalidRequest
from ..wire import Json
from .shapes import Field, default_note, describe_fields, type_hints

_NAME = r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
# A parameter's entry in a docstring, in Google's style or Sphinx's, with its indented run-on lines.
_GOOGLE_SECTION = r"(?m)^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)"
_GOOGLE_ENTRY = r"(?m)^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)"
_SPHINX_ENTRY = r"(?m)^:param (?:[^:\n]+ )?(\w+):(.*(?:\n[ \t]+.*)*)\n?"


class Manual:
    """A function whose calls wait for the application. Calling this calls the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.manual = isinstance(function, Manual)
        while isinstance(function, Manual):
            function = function.function
        # What a partial binds is the application's business: the model neither sees nor sets it.
        partial = function if isinstance(function, functools.partial) else None
        source = partial.func if partial else function
        self.name: str = getattr(source, "__name__", type(source).__name__)
        self._function = function
        callee = source if inspect.isroutine(source) else _callee(source)
        try:
            self._parameters = _parameters(function, callee, self.name)
            for bound in partial.keywords if partial else ():
                self._parameters.pop(bound, None)
            description, notes = _read_docstring(inspect.getdoc(source) or "")
            hints = type_hints(callee)
            self._shape = describe_fields(
                {name: _field(p, hints, notes) for name, p in self._parameters.items()}
            )
        except InvalidRequest as error:
            raise InvalidRequest(f"{self.name} cannot be a tool: {error}") from None
        self.declaration: Json = {
            "name": self.name,
            **({"description": description} if description else {}),
            "parametersJsonSchema": self._shape.schema,
        }

    def bind(self, args: Json) -> Callable[[], Any]:
        """Return the call, ready to run. Raises `Mismatch` if the arguments do not fit."""
        values = self._shape.convert(args, "the call")
        positional = [
            values.pop(name, parameter.default)
            for name, parameter in self._parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return functools.partial(self._function, *positional, **values)


def _callee(source: Any) -> Any:
    """Return the function that holds the annotations of a class, a wrapper or a callable object."""
    if inspect.isclass(source):
        return source.__init__
    return inspect.unwrap(source) if hasattr(source, "__wrapped__") else source.__call__


def _parameters(function: Any, callee: Any, name: str) -> dict[str, inspect.Parameter]:
    if not re.fullmatch(_NAME, name):
        raise InvalidRequest("its name must be up to 128 ASCII letters, digits and underscores")
    if inspect.iscoroutinefunction(callee) or inspect.isasyncgenfunction(callee):
        raise InvalidRequest("it is async; wrap it in a plain function that calls asyncio.run")
    if inspect.isgeneratorfunction(callee):
        raise InvalidRequest("it is a generator; return a list instead")
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError, NameError) as error:
        raise InvalidRequest(f"its signature cannot be read ({error})") from None


def _field(parameter: inspect.Parameter, hints: dict[str, Any], notes: dict[str, str]) -> Field:
    name, default = parameter.name, parameter.default
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise InvalidRequest(f"{parameter} stands for any number of arguments; name each one")
    if name not in hints and type(default) not in (str, int, float, bool):
        raise InvalidRequest(f"the parameter {name} needs a type annotation")
    described = {"description": notes[name]} if name in notes else {}
    annotation = hints.get(name, type(default))
    return Field(annotation, default is parameter.empty, {**described, **default_note(default)})


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the docstring without its parameters' entries, and those entries by name."""
    entries = re.findall(_SPHINX_ENTRY, text)
    for section in re.findall(_GOOGLE_SECTION, text):
        entries += [entry[1:] for entry in re.findall(_GOOGLE_ENTRY, section)]
    if entries:
        text = re.sub(_GOOGLE_SECTION, "", re.sub(_SPHINX_ENTRY, "", text))
    return text.strip(), {name: " ".join(note.split()) for name, note in entries}
