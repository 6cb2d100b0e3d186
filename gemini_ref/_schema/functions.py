"""A Python function as a tool: its declaration, and calling it with the model's arguments."""

from __future__ import annotations

import functools
import inspect
import operator
import re
import textwrap
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json
from . import cache, dialect, forms, hints, values
from .shapes import Described, Describer
from .values import Mismatch

_NAME = r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
_MANUAL = "__gemini_ref_manual__"
_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

# A parameter's entry in a docstring, with its indented run-on lines, in each of three styles.
_GOOGLE_SECTION = r"(?m)^(?:Keyword )?(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)"
_GOOGLE_ENTRY = r"(?m)^([ \t]+)(\w+)(?: ?\(.*?\))?:(.*(?:\n\1[ \t]+.*)*)"
_SPHINX_ENTRY = r"(?m)^:param (?:[^:\n]+ )?(\w+):(.*(?:\n[ \t]+.*)*)\n?"
_NUMPY_SECTION = r"(?m)^Parameters\n-{3,}\n((?:(?!.*\n-{3,}$).*\n?)*)"
_NUMPY_ENTRY = r"(?m)^(\w+)(?: *:.*)?((?:\n[ \t]+.*)+)"


class Function:
    """A tool that is written in Python: a function, a method, a partial or any other callable.

    `name` is what the model calls it by, and `manual` says whether its calls wait for the
    application. `declaration` is cached and shared, so it must never be changed.
    """

    def __init__(self, tool: Callable[..., Any]) -> None:
        self._tool = tool
        layers = _Layers(tool)
        entries = cache.entries_of(layers.host) if layers.host else cache.Entries()
        key = (layers.name, layers.doc, layers.bound)
        signature: _Signature | None = entries.get(key)
        if signature is None or not signature.is_current(layers.facts):
            try:
                signature = _describe(layers)
            except InvalidRequest as error:
                message = f"{layers.name} cannot be a tool: {error}"
                raise InvalidRequest(message) from error.__cause__
            entries.keep(key, signature)
        self._signature = signature
        self.name: str = layers.name
        self.manual: bool = layers.manual
        self.declaration: Json = signature.declaration

    def bind(self, args: Json) -> Callable[[], Any]:
        """Return the call, ready to run. TYPE-1: raises `Mismatch` if the arguments do not fit."""
        try:
            arguments = self._signature.described.convert(values.from_arguments(args))
        except Mismatch as mismatch:
            mismatch.about("the call")
            raise
        except RecursionError:
            raise Mismatch("the call nests too deeply") from None
        if self._signature.by_position is None:
            return lambda: arguments
        positional = [arguments.pop(name, default) for name, default in self._signature.by_position]
        return functools.partial(self._tool, *positional, **arguments)


def mark_manual(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `tool`, and that `Function` knows as manual."""

    def manual(*args: Any, **kwargs: Any) -> Any:
        return tool(*args, **kwargs)

    layers = _Layers(tool)
    manual.__name__, manual.__doc__ = layers.name, layers.doc
    manual.__qualname__ = getattr(tool, "__qualname__", layers.name)
    manual.__module__ = getattr(tool, "__module__", __name__)
    # `functools.wraps` copies the mark, so a decorator on top of this does not undo it.
    vars(manual).update({"__wrapped__": tool, _MANUAL: manual.__code__})
    return manual


class _Layers:
    """What lies between a tool and the code that has its parameters.

    A tool may be a partial of a method of a decorated function, in any order. This looks through
    those layers on every request, so it only gathers what is cheap to read.
    """

    __slots__ = ("bound", "core", "doc", "facts", "host", "manual", "name")

    def __init__(self, tool: Any) -> None:
        self.name: Any = None  # TYPE-10: the outermost layer that has a name or a docstring wins.
        self.doc: Any = None
        self.manual = False
        self.host: Any = None  # The outermost function or class. It runs, and holds the cache.
        # For each layer that binds arguments: how many by position, and the names of the others.
        self.bound: tuple[tuple[int, tuple[str, ...]], ...] = ()
        self.facts: list[Any] = []  # The objects that the parameters are read from.
        layer = tool
        while layer is not None:
            self.core = layer  # The innermost layer, in the end.
            if type(layer) is FunctionType:
                layer = self._function(layer)
                continue
            layer = self._other(layer)

    def _function(self, function: Any) -> Any:
        """Take note of a plain function. Return the next layer, or None."""
        self.name = self.name or function.__name__
        self.doc = self.doc or function.__doc__
        attributes, code = function.__dict__, function.__code__
        if _MANUAL in attributes:
            self.manual = True
            if attributes[_MANUAL] is code:
                return function.__wrapped__
        self.host = self.host or function
        signature = attributes.get("__signature__")
        # A decorator's function that names its own parameters is called with those.
        if "__wrapped__" in attributes and code.co_flags & _TAKES_ANYTHING and not signature:
            return function.__wrapped__
        try:
            annotations = function.__annotations__
        except NameError:  # From Python 3.14, for a name that exists only for type checkers.
            annotations = {"": function.__annotate__}
        self.facts += (code, signature, function.__defaults__, *annotations, *annotations.values())
        if function.__kwdefaults__:
            self.facts += (*function.__kwdefaults__, *function.__kwdefaults__.values())
        return None

    def _other(self, layer: Any) -> Any:
        """Take note of any other callable. Return the next layer, or None."""
        if isinstance(layer, functools.partial):
            self.name = self.name or vars(layer).get("__name__")
            self.doc = self.doc or vars(layer).get("__doc__")
            self.bound += ((len(layer.args), tuple(layer.keywords)),)
            return layer.func
        if isinstance(layer, MethodType):
            self.doc = self.doc or layer.__doc__ or inspect.getdoc(layer)  # It may be inherited.
            self.bound += ((1, ()),)
            return layer.__func__
        self.name = self.name or getattr(layer, "__name__", type(layer).__name__)
        self.doc = self.doc or layer.__doc__
        if isinstance(layer, type):
            return self._class(layer)
        self.manual = self.manual or _MANUAL in getattr(layer, "__dict__", ())
        if getattr(layer, "__signature__", None):
            self.facts.append(layer.__signature__)
            return None
        if hasattr(layer, "__wrapped__"):  # Such as what `functools.cache` returns.
            return layer.__wrapped__
        call = getattr(layer, "__call__", None)  # noqa: B004
        return call if isinstance(call, (MethodType, FunctionType)) else None

    def _class(self, kind: Any) -> Any:
        self.host = self.host or kind
        if self.doc and self.doc.startswith(f"{kind.__name__}("):
            self.doc = None  # Python made it up for a dataclass.
        if _is_data_class(kind):
            return None
        for constructor in (kind.__init__, kind.__new__):
            if isinstance(constructor, FunctionType):
                self.bound += ((1, ()),)
                return constructor
        return None


class _Signature(NamedTuple):
    """All that is worked out about a tool. It does not refer to the tool itself."""

    declaration: Json
    described: Described
    # The name and default of each positional-only parameter. It is None if the tool is a model
    # of pydantic's, because then to check the arguments is to call it.
    by_position: list[tuple[str, Any]] | None
    facts: list[Any]

    def is_current(self, facts: list[Any]) -> bool:
        """TYPE-9. Objects are compared by identity, because a default of 1 equals one of True."""
        return (
            len(facts) == len(self.facts)
            and all(map(operator.is_, facts, self.facts))
            and self.described.sources.unchanged()
        )


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


def _is_data_class(kind: Any) -> bool:
    return isinstance(kind, type) and (hints.is_record(kind) or _is_model(kind))


def _describe(layers: _Layers) -> _Signature:
    if not isinstance(layers.name, str) or not re.fullmatch(_NAME, layers.name):
        raise InvalidRequest("its name must be up to 128 ASCII letters, digits and underscores")
    if inspect.iscoroutinefunction(layers.host) or inspect.isasyncgenfunction(layers.host):
        raise InvalidRequest("it is async; wrap it in a plain function that calls asyncio.run")
    if inspect.isgeneratorfunction(layers.host):
        raise InvalidRequest("it is a generator; return a list instead")
    description, notes = _read_docstring(layers.doc or "")

    describer = Describer()
    by_position = None
    try:
        if _is_model(layers.core):
            shape = _model_shape(layers, describer)
        else:
            fields, by_position = _open_fields(layers, describer.sources)
            fields = [each._replace(description=notes.get(each.name, "")) for each in fields]
            shape = forms.record(describer.members(fields), dict, null_is_default=True)
    except RecursionError:
        raise InvalidRequest("a type of its parameters nests without end") from None
    described = describer.finish(shape, dialect.PARAMETER_KEYWORDS)

    declaration: Json = {"name": layers.name}
    if description:
        declaration["description"] = description
    declaration["parametersJsonSchema"] = described.schema
    return _Signature(declaration, described, by_position, layers.facts)


def _model_shape(layers: _Layers, describer: Describer) -> forms.Shape:
    if layers.bound or layers.host is not layers.core:
        raise InvalidRequest("it wraps a pydantic model; write a function that takes the model")
    shape = describer.shape(layers.core, hints.Scope({}))
    if shape.schema.get("type") != "object":
        raise InvalidRequest("its schema is not a plain object; write a function that takes it")
    return shape


def _open_fields(
    layers: _Layers, sources: cache.Sources
) -> tuple[list[hints.Field], list[tuple[str, Any]]]:
    """Return the parameters that the model fills in, and those of them that go by position.

    TYPE-10: what a partial or a method binds is the application's business. The model neither sees
    nor sets it, and its annotation is never evaluated.
    """
    if _is_data_class(layers.core):
        fields = hints.fields_of(layers.core, (), sources)
        return _unbound(fields, layers), []

    parameters = _unbound(hints.parameters(layers.core), layers)
    written = inspect.unwrap(layers.core)  # `functools.wraps` brings annotations from elsewhere.
    local = {each.__name__: each for each in getattr(written, "__type_params__", ())}
    scope = hints.Scope(getattr(written, "__globals__", {}), local)
    fields, by_position = [], []
    for parameter in parameters:
        name, annotation, default = parameter.name, parameter.annotation, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InvalidRequest(f"{parameter} stands for any number of arguments; name each one")
        if annotation is parameter.empty:
            if type(default) not in (str, int, float, bool):
                raise InvalidRequest(f"the parameter {name} needs a type annotation")
            annotation = type(default)
        fields.append(hints.Field(name, annotation, scope, default is parameter.empty, default))
        if parameter.kind is parameter.POSITIONAL_ONLY:
            by_position.append((name, default))
    return fields, by_position


def _unbound(parameters: list[Any], layers: _Layers) -> list[Any]:
    for count, names in reversed(layers.bound):
        if any(
            getattr(each, "kind", None) is inspect.Parameter.VAR_POSITIONAL
            for each in parameters[:count]
        ):
            break  # It would take all the rest, and is refused.
        parameters = [each for each in parameters[count:] if each.name not in names]
    return parameters


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the docstring without its parameters' entries, and those entries by name."""
    text = inspect.cleandoc(docstring)
    if re.match(r"\w+:\n(?!\s)", text):  # A heading on the first line cost its section the indent.
        heading, _, rest = text.partition("\n")
        text = f"{heading}\n{textwrap.indent(rest, '    ')}"
    entries = re.findall(_SPHINX_ENTRY, text)
    for section in re.findall(_GOOGLE_SECTION, text):
        entries += [entry[1:] for entry in re.findall(_GOOGLE_ENTRY, section)]
    for section in re.findall(_NUMPY_SECTION, text):
        entries += re.findall(_NUMPY_ENTRY, section)
    if entries:
        for pattern in (_SPHINX_ENTRY, _GOOGLE_SECTION, _NUMPY_SECTION):
            text = re.sub(pattern, "", text)
    return text.strip(), {name: " ".join(note.split()) for name, note in entries}
