"""Decides which types and fields are left to pydantic (TYPE-8), without importing it."""

import contextlib
import dataclasses
import functools
import sys
import typing
from collections.abc import Callable
from typing import Any

from .._errors import InvalidRequest
from . import hints
from .cache import Sources

_SERIALIZERS = "pydantic.functional_serializers"


def is_pydantic_type(annotation: Any) -> bool:
    """Whether pydantic is to have all of this annotation. A part of it may still go there."""
    if "pydantic" not in sys.modules:
        return False
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return any(map(is_pydantic_extra, arguments[1:]))
    if origin in (list, dict, *hints.UNIONS):  # It is fastest when it reads a `list[Model]` whole.
        others = [each for each in arguments if each not in (str, type(None))]
        return bool(others) and all(map(_is_read_whole, others))
    kind = origin or annotation
    marks = ("__get_pydantic_core_schema__", "__pydantic_validator__", "__pydantic_config__")
    if not isinstance(kind, type):
        return kind is not None and kind is vars(sys.modules["pydantic"]).get("JsonValue")
    if not any(hasattr(kind, mark) for mark in marks) and not _is_from_pydantic(kind):
        return False
    # Pydantic's other calls would ignore a `model_json_schema` that the model has overridden.
    method = getattr(kind, "model_json_schema", None)
    return method is None or method.__module__ == "pydantic.main"


def _is_read_whole(annotation: Any) -> bool:
    if getattr(annotation, "__parameters__", ()):
        return False  # Such as `Page[T]`, whose variable we have yet to fill in.
    # The extras of an `Annotated` must pass through the describer, since pydantic ignores some.
    return typing.get_origin(annotation) is not typing.Annotated and is_pydantic_type(annotation)


def is_pydantic_extra(extra: Any) -> bool:
    """Whether something in `Annotated[...]` is meant for pydantic."""
    hooks = ("__get_pydantic_core_schema__", "__get_pydantic_json_schema__")
    return _is_from_pydantic(type(extra)) or any(hasattr(extra, hook) for hook in hooks)


def _is_from_pydantic(kind: type) -> bool:
    """Whether a class, or one of its bases, is defined by pydantic 2."""
    modules = [each.__module__ for each in kind.__mro__]
    if any(name.startswith("pydantic.v1") for name in modules):
        return False
    is_version_2 = "pydantic_core" in sys.modules
    return is_version_2 and any(name.startswith(("pydantic.", "pydantic_core")) for name in modules)


def is_pydantic_field(thing: Any) -> bool:
    """Whether this is what `pydantic.Field(...)` returns."""
    has_the_name = any(each.__name__ == "FieldInfo" for each in type(thing).__mro__)
    return has_the_name and _is_from_pydantic(type(thing))


def has_validator(field: hints.Field, sources: Sources) -> bool:
    """Whether an annotation holds something, such as an `AfterValidator`, that changes values."""
    return any(hasattr(extra, "__get_pydantic_core_schema__") for extra in _extras(field, sources))


def dumper_for(kind: type) -> Callable[[Any], Any] | None:
    """RESULT-4: return the function by which pydantic dumps a class, if it has a say in it."""
    is_pydantics = hasattr(kind, "__pydantic_serializer__") or _is_from_pydantic(kind)
    if is_pydantics and hasattr(kind, "model_dump"):  # A model may override it, to hide more.
        return lambda model: model.model_dump(mode="json")
    if is_pydantics or (dataclasses.is_dataclass(kind) and _hides_a_field(kind)):
        return functools.partial(sys.modules["pydantic"].TypeAdapter(kind).dump_python, mode="json")
    return None


def _hides_a_field(kind: type) -> bool:
    """Whether pydantic would leave a dataclass's field out of a dump, or write something else."""
    extras = []
    with contextlib.suppress(InvalidRequest):  # A name may exist only for type checkers.
        for field in hints.fields_of(kind, (), Sources()):
            extras.append(field.default)
            with contextlib.suppress(InvalidRequest):
                extras += _extras(field, Sources())
    is_excluded = any(is_pydantic_field(each) and each.exclude for each in extras)
    return is_excluded or any(type(each).__module__ == _SERIALIZERS for each in extras)


def _extras(field: hints.Field, sources: Sources) -> list[Any]:
    annotation = hints.resolve_all(field.annotation, field.site, sources)
    return [
        extra for part in hints.parts(annotation) for extra in getattr(part, "__metadata__", ())
    ]
