"""Reads annotations: those written as strings, type variables, and the fields of a class."""

import dataclasses
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from .cache import Sources

NO_DEFAULT: Any = inspect.Parameter.empty
UNIONS = (typing.Union, types.UnionType)
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final", "ClassVar")
_NOTHING: Mapping[Any, Any] = types.MappingProxyType({})

# From Python 3.14 an annotation is evaluated when it is read, unless we ask for this format.
_FORWARDREF = 3  # `annotationlib.Format.FORWARDREF`, whose value PEP 749 fixes.
_LAZY_CLASS: Any = {"format": _FORWARDREF} if sys.version_info >= (3, 14) else {}
_LAZY_SIGNATURE: Any = {"annotation_format": _FORWARDREF} if _LAZY_CLASS else {}


class Site(NamedTuple):
    """The place where an annotation was written, which gives its names their meaning."""

    module: dict[str, Any]
    local: Mapping[str, Any] = _NOTHING
    variables: Mapping[Any, Any] = _NOTHING  # What each type variable stands for.
    owner: Any = None  # What `Self` stands for.


class Field(NamedTuple):
    """A parameter or a field, as it was written."""

    name: str
    annotation: Any
    site: Site
    required: bool
    default: Any = NO_DEFAULT


def parameters(function: Any) -> list[inspect.Parameter]:
    """Return a function's own parameters, without evaluating any annotation."""
    try:
        signature = inspect.signature(function, follow_wrapped=False, **_LAZY_SIGNATURE)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"its signature cannot be read ({error})") from None
    return list(signature.parameters.values())


def site_of(owner: Any, arguments: tuple[Any, ...] = ()) -> Site:
    """Return the site of a class or a `type` alias, given what stood in its brackets."""
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    local = {owner.__name__: owner}  # One that is defined in a function can still name itself.
    for name, value in getattr(owner, "__dict__", {}).items():  # The classes nested in it.
        if isinstance(value, type) and value.__qualname__.endswith(f"{owner.__name__}.{name}"):
            local[name] = value
    local.update({each.__name__: each for each in getattr(owner, "__type_params__", ())})
    variables = dict(zip(getattr(owner, "__parameters__", ()), arguments, strict=False))
    return Site(module, local, variables, owner)


def is_postponed(annotation: Any) -> bool:
    """Whether an annotation is text that has yet to be evaluated."""
    return isinstance(annotation, (str, typing.ForwardRef))


def resolve(annotation: Any, site: Site, sources: Sources) -> Any:
    """Return an annotation with its outermost text evaluated and its type variables filled in."""
    if is_postponed(annotation):  # Quotes under `from __future__ import annotations` make it twice.
        return resolve(_evaluate(annotation, site, sources), site, sources)
    if isinstance(annotation, typing.TypeVar):
        return site.variables.get(annotation, annotation)
    # A bare generic class has variables too, but they are its own. Pydantic's `Page[T]` is a class.
    is_open = typing.get_origin(annotation) or hasattr(annotation, "__pydantic_generic_metadata__")
    variables = getattr(annotation, "__parameters__", ()) if is_open else ()
    if any(each in site.variables for each in variables):
        return annotation[tuple(site.variables.get(each, each) for each in variables)]
    return annotation


def resolve_all(annotation: Any, site: Site, sources: Sources) -> Any:
    """Like `resolve`, but for text at any depth, so that the result can leave its site."""
    annotation = resolve(annotation, site, sources)
    inner = [each for each in parts(annotation) if is_postponed(each)]
    if not inner:
        return annotation
    for each in inner:
        _evaluate(each, site, sources)  # This notes its sources, and words any error.
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    hints = typing.get_type_hints(holder, site.module, dict(site.local), include_extras=True)
    return resolve(hints["hint"], site, sources)


def parts(annotation: Any) -> Iterator[Any]:
    """Yield an annotation and the types in its brackets, at any depth."""
    yield annotation
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        arguments = arguments[:1]
    if not is_special(origin, "Literal"):
        for argument in arguments:
            yield from parts(argument)


def _evaluate(annotation: Any, site: Site, sources: Sources) -> Any:
    text = getattr(annotation, "__forward_arg__", annotation)
    module = site.module
    if getattr(annotation, "__forward_module__", None) in sys.modules:
        module = vars(sys.modules[annotation.__forward_module__])
    _watch_names(text, module, sources)
    try:
        if hasattr(annotation, "evaluate"):  # From Python 3.14, it may know more than its text.
            return annotation.evaluate(globals=module, locals=dict(site.local))
        return eval(text.strip(), module or {}, site.local)  # As `typing.get_type_hints` does.
    except Exception as error:
        raise InvalidRequest(
            f"the annotation {text!r} cannot be resolved ({error}); "
            "import or define its type at module level"
        ) from None


def _watch_names(text: str, module: Mapping[str, Any], sources: Sources) -> None:
    """Watch the names in an annotation, because a notebook or a reload may bind them anew."""
    for dotted in re.findall(r"[^\W\d][\w.]*", text):
        namespace = module
        for name in dotted.split("."):
            if name not in namespace:
                break
            sources.watch(namespace, name)
            value = namespace[name]
            if isinstance(value, (list, dict, set)):  # As in `Literal[tuple(CITIES)]`.
                sources.volatile = True
            namespace = getattr(value, "__dict__", _NOTHING)


def is_special(thing: Any, *names: str) -> bool:
    """Whether this is one of the named forms of `typing`, or its twin in `typing_extensions`."""
    modules = (typing, sys.modules.get("typing_extensions"))
    return any(getattr(module, name, _NOTHING) is thing for module in modules for name in names)


def unqualified(annotation: Any) -> Any:
    """Return the type inside `Required[...]`, `Final[...]`, `InitVar[...]` and their like."""
    if isinstance(annotation, dataclasses.InitVar):
        return annotation.type
    if is_special(typing.get_origin(annotation), *_QUALIFIERS):
        return typing.get_args(annotation)[0]
    return annotation


def is_record(kind: type) -> bool:
    """Whether a class is a dataclass, a `TypedDict` or a named tuple."""
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_field_defaults")
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__") or is_named_tuple


def fields_of(kind: Any, arguments: tuple[Any, ...], sources: Sources) -> list[Field]:
    """Return the fields of a class for which `is_record` is true."""
    written: dict[str, tuple[Any, Site]] = {}
    for ancestor, site in _ancestors(kind, arguments, sources):
        annotations = inspect.get_annotations(ancestor, **_LAZY_CLASS)
        # A TypedDict repeats the annotations of its bases, but only a base knows their site.
        repeats = hasattr(ancestor, "__required_keys__")
        for name, annotation in annotations.items():
            if not (repeats and name in written and written[name][0] == annotation):
                written[name] = annotation, site._replace(owner=kind)
        for attribute in ("__annotations__", "__annotations_cache__"):  # The latter from 3.14.
            sources.watch(vars(ancestor), attribute)
            for name in vars(ancestor).get(attribute, ()):
                sources.watch(vars(ancestor)[attribute], name)

    if hasattr(kind, "__required_keys__"):
        return [
            Field(name, annotation, site, _is_required(kind, name, annotation, site, sources))
            for name, (annotation, site) in written.items()
        ]
    if issubclass(kind, tuple):
        written = dict.fromkeys(kind._fields, (Any, Site({}))) | written
        defaults = {name: kind._field_defaults.get(name, NO_DEFAULT) for name in kind._fields}
    else:
        # Unlike `dataclasses.fields`, the signature has every InitVar, and no field of init=False.
        defaults = {each.name: each.default for each in parameters(kind.__init__)[1:]}
        if not defaults.keys() <= written.keys():  # It has an `__init__` of its own.
            defaults = {each.name: _default(each) for each in dataclasses.fields(kind) if each.init}
    return [
        Field(name, *written[name], default is NO_DEFAULT, default)
        for name, default in defaults.items()
    ]


def _default(field: dataclasses.Field[Any]) -> Any:
    """Return a field's default, or else its factory, which is enough to show that it has one."""
    default = field.default_factory if field.default is dataclasses.MISSING else field.default
    return NO_DEFAULT if default is dataclasses.MISSING else default


def _ancestors(kind: Any, arguments: tuple[Any, ...], sources: Sources) -> list[tuple[Any, Site]]:
    """Return a class and its bases, each after those that it overrides, with their sites."""
    sites: dict[Any, Site] = {}

    def visit(child: Any, given: tuple[Any, ...]) -> None:
        site = site_of(child, given)
        for base in vars(child).get("__orig_bases__", child.__bases__):
            origin = typing.get_origin(base) or base
            if isinstance(origin, type) and origin not in sites:
                passed = [resolve_all(each, site, sources) for each in typing.get_args(base)]
                visit(origin, tuple(passed))
        sites[child] = site

    visit(kind, arguments)
    order = sites if hasattr(kind, "__required_keys__") else reversed(kind.__mro__)
    return [(each, sites[each]) for each in order if each in sites and is_record(each)]


def _is_required(kind: Any, name: str, annotation: Any, site: Site, sources: Sources) -> bool:
    # `__required_keys__` overlooks Required and NotRequired in an annotation that is text.
    for part in parts(resolve(annotation, site, sources)):
        if is_special(typing.get_origin(part), "Required", "NotRequired"):
            return is_special(typing.get_origin(part), "Required")
    return name in kind.__required_keys__
