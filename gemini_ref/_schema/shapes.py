"""Walks a Python type, and finds the shape of each of its parts: a schema, with its check."""

from __future__ import annotations

import collections
import collections.abc as abc
import enum
import os
import sys
import types
import typing
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json
from . import cache, constraints, delegation, dialect, forms, hints, values
from .forms import Member, Shape
from .hints import Field, Scope
from .places import Place
from .values import Mismatch

if TYPE_CHECKING:
    from .with_pydantic import Adapter

__all__ = ["Described", "Describer", "Mismatch", "describe"]

# What each kind of collection arrives as.
_ARRAYS: dict[Any, Callable[[Any], Any]] = {
    **{kind: kind for kind in (list, set, frozenset, tuple, collections.deque)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}
_MAPPINGS: dict[Any, Callable[[Any], Any]] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    collections.OrderedDict: collections.OrderedDict,
}
_UNIONS = (typing.Union, types.UnionType)


class Described(NamedTuple):
    """A whole type: the schema to send, and the way back from JSON.

    It is cached and shared, so `schema` must never be changed or handed to the application.
    """

    schema: Json
    convert: Callable[[Any], Any]
    has_decimal: bool
    sources: cache.Sources
    adapter: Adapter | None  # Set if all of the type is pydantic's, which can then read text.


def describe(annotation: Any) -> Described:
    """Describe the type of an answer, or raise `InvalidRequest` if JSON cannot express it."""
    if isinstance(annotation, str):  # Text is evaluated only where it is a real annotation.
        raise InvalidRequest("a string is not a type; give the type itself, or a schema as a dict")
    entries, key = cache.slot_for(annotation)
    described: Described | None = entries.get(key)
    if described is None or not described.sources.unchanged():
        describer = Describer()
        try:
            shape = describer.shape(annotation, Scope({}))
        except RecursionError:
            raise InvalidRequest("the type nests without end") from None
        described = describer.finish(shape, dialect.ANSWER_KEYWORDS)
        entries.keep(key, described)
    return described


class Describer:
    """Describes one whole type or signature, and gathers what its parts have in common."""

    def __init__(self) -> None:
        self.sources = cache.Sources()
        self._definitions: Json = {}  # What `$ref` can refer to.
        self._has_decimal = False
        self._adapter: Adapter | None = None  # The latest one.
        self._begun: list[_Named] = []  # The named types that we are inside of.
        self._recursive: list[_Named] = []

    def finish(self, shape: Shape, keywords: frozenset[str]) -> Described:
        """Return the description of a type whose outermost shape this is."""
        schema, convert = shape.schema, shape.convert
        adapter = self._adapter
        if adapter and adapter.shape.convert != convert:
            adapter = None
        if self._definitions:
            schema = {**schema, "$defs": self._definitions}
        if opened := dialect.open_cycles(schema):
            schema, place = opened, Place.root(opened)
            convert = lambda value: shape.convert(place.mend(value))  # noqa: E731
        schema = dialect.translate(schema, keywords)
        return Described(schema, convert, self._has_decimal, self.sources, adapter)

    def shape(self, annotation: Any, scope: Scope) -> Shape:
        """Return the shape of any annotation."""
        if hints.is_postponed(annotation):  # It may name an alias that holds this very text.
            resolved = hints.resolve(annotation, scope, self.sources)
            if typing.get_origin(resolved) is None:
                return self.shape(resolved, scope._replace(variables={}))
            return self._named(resolved, (), lambda: self.shape(resolved, scope))
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)

        if hints.unqualified(annotation) is not annotation:
            return self.shape(hints.unqualified(annotation), scope)
        if delegation.is_pydantic_type(annotation):
            return self._pydantic(hints.resolve_all(annotation, scope, self.sources))
        if origin is typing.Annotated:
            return constraints.apply(self.shape(arguments[0], scope), arguments[1:])
        if origin in _UNIONS:
            return forms.union([self.shape(each, scope) for each in arguments])
        if hints.is_special(origin, "Literal"):
            return forms.choice(arguments)
        if annotation is object or hints.is_special(annotation, "Any"):
            return forms.ANYTHING
        if annotation is None:
            return forms.SCALARS[type(None)]
        if hints.is_special(annotation, "LiteralString"):
            return forms.SCALARS[str]
        if hints.is_special(annotation, "Self") and scope.owner:
            return self.shape(scope.owner, scope)
        if isinstance(annotation, typing.TypeVar) and not annotation.__constraints__:
            return self.shape(_stand_in(annotation), scope)
        if hasattr(annotation, "__supertype__"):  # A NewType.
            return self.shape(annotation.__supertype__, scope)
        if type(origin or annotation).__name__ == "TypeAliasType":
            return self._alias(origin or annotation, arguments, scope)
        if annotation == tuple[()] or annotation == typing.Tuple[()]:  # noqa: UP006
            return forms.fixed([])
        if isinstance(origin or annotation, type):
            return self._class(origin or annotation, arguments, scope)
        raise InvalidRequest(f"{annotation!r} is not a type that JSON Schema can describe")

    def _class(self, kind: Any, arguments: tuple[Any, ...], scope: Scope) -> Shape:
        if kind in forms.SCALARS:
            self._has_decimal |= kind is Decimal
            return forms.SCALARS[kind]
        if any(getattr(each, "__unpacked__", False) for each in arguments):
            raise InvalidRequest("a tuple with a starred part cannot be described; use a list")
        if kind is tuple and arguments and arguments[-1] is not ...:
            return forms.fixed([self.shape(each, scope) for each in arguments])
        if kind in _ARRAYS:
            shape = forms.array(self.shape(arguments[0] if arguments else Any, scope))
            return shape if _ARRAYS[kind] is list else forms.built(shape, _ARRAYS[kind])
        if kind in _MAPPINGS:
            key, item = (*arguments, Any, Any)[:2]
            shape = forms.mapping(self.shape(key, scope), self.shape(item, scope))
            return shape if _MAPPINGS[kind] is dict else forms.built(shape, _MAPPINGS[kind])
        if issubclass(kind, enum.Enum):
            return forms.choice(list(kind))
        if hasattr(kind, "model_json_schema"):
            return self._self_describing(kind)
        if hints.is_record(kind):
            given = tuple(hints.resolve_all(each, scope, self.sources) for each in arguments)
            return self._named(kind, given, lambda: self._record(kind, given))
        return self._text_class(kind)

    def _text_class(self, kind: Any) -> Shape:
        """Return the shape of a class whose values are made from one string or number."""
        # If one of these modules has not been imported, the class cannot come from it.
        uuid, pathlib = sys.modules.get("uuid"), sys.modules.get("pathlib")
        if uuid and issubclass(kind, uuid.UUID):
            return forms.text(kind, "uuid", "123e4567-e89b-42d3-a456-426614174000")
        if pathlib and (issubclass(kind, pathlib.PurePath) or kind is os.PathLike):
            return forms.text(pathlib.Path if kind is os.PathLike else kind, None, "a path")
        for base in (str, int, float):
            # The constrained types of pydantic 1 are subclasses whose constructors check nothing.
            if issubclass(kind, base) and not hasattr(kind, "__get_validators__"):
                return forms.built(forms.SCALARS[base], kind)
        raise InvalidRequest(
            f"{kind.__name__} is not a type that JSON Schema can describe; "
            "use a dataclass, a TypedDict, a model of pydantic 2, an enum or a JSON type"
        )

    def _alias(self, alias: Any, arguments: tuple[Any, ...], scope: Scope) -> Shape:
        """Return the shape of what a `type` statement names."""
        given = tuple(hints.resolve_all(each, scope, self.sources) for each in arguments)
        inner = hints.scope_of(alias, given)
        try:
            value = hints.resolve(alias.__value__, inner, self.sources)
        except NameError as error:
            raise InvalidRequest(f"the alias {alias} cannot be resolved ({error})") from None
        return self._named(alias, given, lambda: self.shape(value, inner))

    def _named(self, named: Any, arguments: tuple[Any, ...], make: Callable[[], Shape]) -> Shape:
        """Return the shape of a class or an alias: in place, or by `$ref` if it contains itself."""
        for other in (*self._begun, *self._recursive):
            if other.identity == (named, arguments):
                if other.name is None:
                    other.name = self._free_name(getattr(named, "__name__", "Type"))
                    self._definitions[other.name] = {}
                    self._recursive.append(other)
                return other.reference()
        this = _Named((named, arguments))
        self._begun.append(this)
        this.shape = make()
        self._begun.pop()
        if this.name is None:
            return this.shape
        self._definitions[this.name] = this.shape.schema
        return this.reference()

    def _free_name(self, name: str, also_taken: abc.Container[str] = ()) -> str:
        free, number = name, 1
        while free in self._definitions or free in also_taken:
            number += 1
            free = f"{name}{number}"
        return free

    def _record(self, kind: Any, arguments: tuple[Any, ...]) -> Shape:
        return forms.record(self.members(hints.fields_of(kind, arguments, self.sources)), kind)

    def members(self, fields: Sequence[Field]) -> list[Member]:
        """Describe the fields of a class, or the parameters of a function."""
        members = []
        for field in fields:
            try:
                member = self._member(field)
            except InvalidRequest as error:
                raise InvalidRequest(f"{field.name}: {error}") from error.__cause__
            if field.description:
                schema = constraints.with_note(member.shape.schema, field.description, first=True)
                member = member._replace(shape=member.shape._replace(schema=schema))
            members.append(member)
        return members

    def _member(self, field: Field) -> Member:
        annotation = hints.resolve(field.annotation, field.scope, self.sources)
        if hints.unqualified(annotation) is not annotation:
            return self._member(field._replace(annotation=hints.unqualified(annotation)))
        extras = getattr(annotation, "__metadata__", ())
        if any(map(delegation.is_pydantic_field, (field.default, *extras))):
            return self._pydantic_member(field)
        if type(field.default).__name__ == "FieldInfo":
            raise InvalidRequest("its default is a Field of pydantic 1; use that of pydantic 2")

        shape = self.shape(annotation, field.scope)
        default = field.default.value if isinstance(field.default, enum.Enum) else field.default
        if default is not None and forms.is_json_scalar(default):
            shape = shape._replace(schema={**shape.schema, "default": default})
        return Member(field.name, field.name, shape, field.required)

    def _pydantic_member(self, field: Field) -> Member:
        from . import with_pydantic

        annotation = hints.resolve_all(field.annotation, field.scope, self.sources)
        member, adapter = with_pydantic.member(field.name, annotation, field.default, self.sources)
        shape = self._adopted(member.shape, annotation, adapter)
        # A key of a TypedDict, or a field with a default_factory, is optional with no default.
        required = member.required and (
            field.required or delegation.is_pydantic_field(field.default)
        )
        return member._replace(shape=shape, required=required)

    def _pydantic(self, annotation: Any) -> Shape:
        from . import with_pydantic

        self._adapter = with_pydantic.Adapter(annotation, self.sources)
        return self._adopted(self._adapter.shape, annotation, self._adapter)

    def _adopted(self, shape: Shape, annotation: Any, adapter: Adapter) -> Shape:
        """Make a shape of pydantic's part of the whole, with the extras that it passes over."""
        self._has_decimal |= adapter.has_decimal
        extras = constraints.flatten(getattr(annotation, "__metadata__", ()))
        ignored = [
            extra
            for extra in extras
            if constraints.name_of(extra) in (None, "Timezone", "Unit")
            and not delegation.is_pydantic_extra(extra)
        ]
        return constraints.apply(shape._replace(schema=self._hoisted(shape.schema)), ignored)

    def _self_describing(self, kind: Any) -> Shape:
        """Return the shape of a class with a `model_json_schema` of its own."""
        self.sources.volatile = True
        schema = self._hoisted(kind.model_json_schema())
        if hasattr(kind, "__get_pydantic_core_schema__"):
            from . import with_pydantic

            self._adapter = with_pydantic.Adapter(kind, self.sources)
            self._has_decimal |= self._adapter.has_decimal
            return Shape(schema, self._adapter.shape.convert)
        plain = Shape(schema, values.to_plain)
        return forms.built(plain, getattr(kind, "model_validate", lambda value: value))

    def _hoisted(self, schema: Json) -> Json:
        """Move a schema's `$defs` to the root of the whole, which is where `$ref` looks."""
        theirs = schema.get("$defs", {})
        names = {}
        if any(self._definitions.get(name, each) != each for name, each in theirs.items()):
            # Two different classes have one name, so this schema gets names of its own.
            for name in theirs.keys() & self._definitions.keys():
                names[name] = self._free_name(f"{name}_", also_taken=theirs)

        def renamed(part: Json) -> Json:
            part = dialect.map_children(part, renamed)
            name = part.get("$ref", "").removeprefix(dialect.DEFINITIONS)
            if name in names:
                part["$ref"] = dialect.DEFINITIONS + names[name]
            return part

        schema = renamed(schema)
        for name, definition in schema.pop("$defs", {}).items():
            self._definitions[names.get(name, name)] = definition
        return schema


class _Named:
    """A class or an alias that is being described, and may turn out to contain itself."""

    shape: Shape  # Set once its description is complete.

    def __init__(self, identity: tuple[Any, tuple[Any, ...]]) -> None:
        self.identity = identity
        self.name: str | None = None  # Its name under `$defs`, once it needs one.

    def reference(self) -> Shape:
        schema = {"$ref": f"{dialect.DEFINITIONS}{self.name}"}
        return Shape(schema, lambda value: self.shape.convert(value))


def _stand_in(variable: Any) -> Any:
    """Return the type for a type variable that was not filled in."""
    if getattr(variable, "has_default", lambda: False)():
        return variable.__default__
    return variable.__bound__ or Any
