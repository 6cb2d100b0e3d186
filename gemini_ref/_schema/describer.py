"""Walks a Python type, and puts together the converter of each of its parts."""

import collections
import collections.abc as abc
import enum
import os
import pathlib
import typing
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import InvalidRequest
from ..wire import Json
from . import cache, constraints, converters, delegation, dialect, hints
from .converters import Converter, Member
from .digits import builtin_number, copied
from .hints import Field, Site
from .mending import Mender
from .subschemas import DEFINITIONS, walk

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


def describe(annotation: Any) -> Converter:
    """Return the converter for the type of an answer, or raise `InvalidRequest` if it has none.

    It is cached and shared, so its `schema` must never be changed or handed to the application.
    """
    if isinstance(annotation, str):  # Text is evaluated only where it is a real annotation.
        raise InvalidRequest(
            "a string is not a type; give the type itself, or a schema as a dict",
            option="response_schema",
        )

    def make(sources: cache.Sources) -> Converter:
        describer = Describer(sources)
        return describer.finish(describer.converter(annotation, Site({})), dialect.ANSWER_KEYWORDS)

    entries, key = cache.slot_for(annotation)
    return entries.current(key, make)


class Describer:
    """Describes one whole type or signature, and gathers what its parts have in common."""

    def __init__(self, sources: cache.Sources) -> None:
        self.sources = sources
        self._definitions: Json = {}  # What `$ref` can refer to.
        # The types that we are inside of, and the recursive ones, each with a reference to it.
        self._known: list[tuple[Any, Converter]] = []

    def finish(self, outermost: Converter, keywords: frozenset[str]) -> Converter:
        """Return the converter of the whole, with a schema that Google takes."""
        schema = outermost.schema
        if self._definitions:
            schema = {**schema, "$defs": self._definitions}
        opened = dialect.open_cycles(schema)
        if opened == schema:
            return outermost._replace(schema=dialect.translate(schema, keywords))
        fill = Mender(opened, numbers=False).mend
        return Converter(dialect.translate(opened, keywords), lambda v: outermost.convert(fill(v)))

    def converter(self, annotation: Any, site: Site) -> Converter:
        """Return the converter of any annotation."""
        if hints.is_postponed(annotation):  # It may name an alias that holds this very text.
            resolved = hints.resolve(annotation, site, self.sources)
            if typing.get_origin(resolved) is None:
                return self.converter(resolved, site)
            return self._named(resolved, (), lambda: self.converter(resolved, site))
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)

        if hints.unqualified(annotation) is not annotation:
            return self.converter(hints.unqualified(annotation), site)
        if delegation.is_pydantic_type(annotation):
            from . import pydantic_adapter

            annotation = hints.resolve_all(annotation, site, self.sources)
            return self._adopted(pydantic_adapter.converter(annotation, self.sources), annotation)
        if origin is typing.Annotated:
            return constraints.apply(self.converter(arguments[0], site), arguments[1:])
        if origin in hints.UNIONS:
            return converters.union([self.converter(each, site) for each in arguments])
        if hints.is_special(origin, "Literal"):
            return converters.choice(arguments)
        if annotation is object or hints.is_special(annotation, "Any"):
            return converters.ANYTHING
        if annotation is None:
            return converters.SCALARS[type(None)]
        if hints.is_special(annotation, "LiteralString"):
            return converters.SCALARS[str]
        if hints.is_special(annotation, "Self") and site.owner:
            return self.converter(site.owner, site)
        if isinstance(annotation, typing.TypeVar) and not annotation.__constraints__:
            return self.converter(_stand_in(annotation), site)
        if hasattr(annotation, "__supertype__"):  # A NewType.
            return self.converter(annotation.__supertype__, site)
        if type(origin or annotation).__name__ == "TypeAliasType":
            return self._alias(origin or annotation, arguments, site)
        if annotation == tuple[()] or annotation == typing.Tuple[()]:  # noqa: UP006
            return converters.fixed([])
        if isinstance(origin or annotation, type):
            return self._class(origin or annotation, arguments, site)
        raise InvalidRequest(f"{annotation!r} is not a type that JSON Schema can describe")

    def _class(self, kind: Any, arguments: tuple[Any, ...], site: Site) -> Converter:
        if kind in converters.SCALARS:
            return converters.SCALARS[kind]
        if any(getattr(each, "__unpacked__", False) for each in arguments):
            raise InvalidRequest("a tuple with a starred part cannot be described; use a list")
        if kind is tuple and arguments and arguments[-1] is not ...:
            return converters.fixed([self.converter(each, site) for each in arguments])
        if kind in _ARRAYS:
            converter = converters.array(self.converter(arguments[0] if arguments else Any, site))
            return converters.built(converter, _ARRAYS[kind])
        if kind in _MAPPINGS:
            key, item = (*arguments, Any, Any)[:2]
            converter = converters.mapping(self.converter(key, site), self.converter(item, site))
            return converters.built(converter, _MAPPINGS[kind])
        if issubclass(kind, enum.Enum):
            return converters.choice(list(kind))
        if hasattr(kind, "model_json_schema"):
            return self._self_describing(kind)
        if hints.is_record(kind):
            given = tuple(hints.resolve_all(each, site, self.sources) for each in arguments)
            fields = hints.fields_of(kind, given, self.sources)
            return self._named(kind, given, lambda: converters.record(self.members(fields), kind))
        return self._text_class(kind)

    def _text_class(self, kind: Any) -> Converter:
        """Return the converter of a class whose values are made from one string or number."""
        if issubclass(kind, uuid.UUID):
            return converters.text(kind, "uuid", "123e4567-e89b-42d3-a456-426614174000")
        if issubclass(kind, pathlib.PurePath) or kind is os.PathLike:
            return converters.text(pathlib.Path if kind is os.PathLike else kind, None, "a path")
        for base in (str, int, float):
            # The constrained types of pydantic 1 are subclasses whose constructors check nothing.
            if issubclass(kind, base) and not hasattr(kind, "__get_validators__"):
                return converters.built(converters.SCALARS[base], kind)
        raise InvalidRequest(
            f"{kind.__name__} is not a type that JSON Schema can describe; "
            "use a dataclass, a TypedDict, a model of pydantic 2, an enum or a JSON type"
        )

    def _alias(self, alias: Any, arguments: tuple[Any, ...], site: Site) -> Converter:
        """Return the converter of what a `type` statement names."""
        given = tuple(hints.resolve_all(each, site, self.sources) for each in arguments)
        inner = hints.site_of(alias, given)
        try:
            value = hints.resolve(alias.__value__, inner, self.sources)
        except NameError as error:
            raise InvalidRequest(f"the alias {alias} cannot be resolved ({error})") from None
        return self._named(alias, given, lambda: self.converter(value, inner))

    def _named(self, named: Any, arguments: Any, make: Callable[[], Converter]) -> Converter:
        """Describe a class or an alias: in place, or by `$ref` if it contains itself."""
        for identity, reference in self._known:
            if identity == (named, arguments):
                if not reference.schema:  # Only now does it need a name.
                    name = self._free_name(getattr(named, "__name__", "Type"))
                    reference.schema["$ref"], self._definitions[name] = DEFINITIONS + name, {}
                return reference
        reference = Converter({}, lambda value: made.convert(value))
        self._known.append(((named, arguments), reference))
        made = make()
        if not reference.schema:
            self._known.remove(((named, arguments), reference))
            return made
        self._definitions[reference.schema["$ref"].removeprefix(DEFINITIONS)] = made.schema
        return reference

    def _free_name(self, name: str, also_taken: abc.Container[str] = ()) -> str:
        free, number = name, 1
        while free in self._definitions or free in also_taken:
            number += 1
            free = f"{name}{number}"
        return free

    def members(self, fields: Sequence[Field]) -> list[Member]:
        """Describe the fields of a class, or the parameters of a function."""
        members = []
        for field in fields:
            try:
                members.append(self._member(field))
            except InvalidRequest as error:
                raise InvalidRequest(f"{field.name}: {error}") from error.__cause__
        return members

    def _member(self, field: Field) -> Member:
        annotation = hints.resolve(field.annotation, field.site, self.sources)
        if hints.unqualified(annotation) is not annotation:
            return self._member(field._replace(annotation=hints.unqualified(annotation)))
        extras = getattr(annotation, "__metadata__", ())
        if any(map(delegation.is_pydantic_field, (field.default, *extras))):
            return self._pydantic_member(field)
        if type(field.default).__name__ == "FieldInfo":
            raise InvalidRequest("its default is a Field of pydantic 1; use that of pydantic 2")

        converter = self.converter(annotation, field.site)
        default = field.default.value if isinstance(field.default, enum.Enum) else field.default
        default = builtin_number(default)
        if default is not None and converters.is_json_scalar(default):
            converter = converter._replace(schema={**converter.schema, "default": default})
        return Member(field.name, field.name, converter, field.required)

    def _pydantic_member(self, field: Field) -> Member:
        from . import pydantic_adapter

        annotation = hints.resolve_all(field.annotation, field.site, self.sources)
        member = pydantic_adapter.member(field.name, annotation, field.default, self.sources)
        converter = self._adopted(member.converter, annotation)
        # A key of a TypedDict, or a field with a default_factory, is optional with no default.
        required = member.required and (
            field.required or delegation.is_pydantic_field(field.default)
        )
        return member._replace(converter=converter, required=required)

    def _adopted(self, converter: Converter, annotation: Any) -> Converter:
        """Make a converter of pydantic's part of the whole, with the extras that it passes over."""
        extras = constraints.flatten(getattr(annotation, "__metadata__", ()))
        ignored = [
            extra
            for extra in extras
            if constraints.name_of(extra) in (None, "Timezone", "Unit")
            and not delegation.is_pydantic_extra(extra)
        ]
        hoisted = converter._replace(schema=self._hoisted(converter.schema))
        return constraints.apply(hoisted, ignored)

    def _self_describing(self, kind: Any) -> Converter:
        """Return the converter of a class with a `model_json_schema` of its own."""
        self.sources.volatile = True
        schema = self._hoisted(kind.model_json_schema())
        if hasattr(kind, "__get_pydantic_core_schema__"):
            from . import pydantic_adapter

            return pydantic_adapter.converter(kind, self.sources)._replace(schema=schema)
        plain = converters.ANYTHING._replace(schema=schema)
        return converters.built(plain, getattr(kind, "model_validate", lambda value: value))

    def _hoisted(self, schema: Json) -> Json:
        """Move a schema's `$defs` to the root of the whole, which is where `$ref` looks."""
        theirs = schema.get("$defs", {})
        names = {}
        if any(self._definitions.get(name, each) != each for name, each in theirs.items()):
            # Two different classes have one name, so this schema gets names of its own.
            for name in theirs.keys() & self._definitions.keys():
                names[name] = self._free_name(f"{name}_", also_taken=theirs)

        schema = dict(copied(schema))
        for _, part in walk(schema):
            if (name := part.get("$ref", "").removeprefix(DEFINITIONS)) in names:
                part["$ref"] = DEFINITIONS + names[name]
        for name, definition in schema.pop("$defs", {}).items():
            self._definitions[names.get(name, name)] = definition
        return schema


def _stand_in(variable: Any) -> Any:
    """Return the type for a type variable that was not filled in."""
    if getattr(variable, "has_default", lambda: False)():
        return variable.__default__
    return variable.__bound__ or Any
