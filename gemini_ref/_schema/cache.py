"""Keeps what was worked out about a function or a type, so that a request need not repeat it.

TYPE-9 asks two things of this cache.

- It keeps nothing of the application's alive. A table of weak keys would: what is stored refers to
  its key, as a converter refers to the class that it builds. So an entry is stored on the function
  or class itself, and goes when that goes.
- It is never stale. An entry lists what was read to make it, and is used only while each of those
  is still the very same object.
"""

import operator
import sys
import types
import typing
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from .._errors import InvalidRequest

_T = TypeVar("_T")
_ATTRIBUTE = "__gemini_ref_cache__"
_MAX_ENTRIES = 256  # For one host. Past it the host starts again, which is simple and rare.
_PLAIN = frozenset((str, int, float, bool, type(None), type(...)))


class Sources:
    """What was read to describe a type, and could be changed later."""

    def __init__(self, facts: tuple[Any, ...] = ()) -> None:
        self._facts = facts  # Objects that the caller reads anew each time, such as defaults.
        self._read: dict[tuple[int, str], tuple[Mapping[str, Any], str, Any]] = {}
        self.volatile = False  # Set if code of the application's had a say, which may vary.

    def watch(self, namespace: Mapping[str, Any], name: str) -> None:
        """Note what a name stands for in a module, a class or a dict of annotations."""
        self._read[id(namespace), name] = (namespace, name, namespace.get(name))

    def unchanged(self, facts: tuple[Any, ...]) -> bool:
        """Whether a new description would come out the same."""
        # Objects are compared by identity, because a default of 1 equals one of True.
        if len(facts) != len(self._facts) or not all(map(operator.is_, facts, self._facts)):
            return False
        for namespace, name, value in self._read.values():
            if namespace.get(name) is not value:
                return False
        return not self.volatile


class Entries(dict[Hashable, Any]):
    """The entries that one function or class holds."""

    host_id = 0  # `functools.wraps` copies attributes, so the entries may be another's.

    def __reduce__(self) -> Any:
        return dict, ()  # A function that is pickled by value leaves them behind.

    def current(self, key: Hashable, make: Callable[[Sources], _T], facts: Any = ()) -> _T:
        """Return the entry for a key. It is made if there is none, or if its sources changed."""
        entry: tuple[_T, Sources] | None = self.get(key)
        if entry is None or not entry[1].unchanged(facts):
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            sources = Sources(facts)
            try:
                entry = self[key] = make(sources), sources
            except RecursionError:
                raise InvalidRequest("a type nests without end") from None
        return entry[0]


_shared = Entries()  # For types that are made only of what the standard library defines.


def entries_of(host: Any) -> Entries:
    """Return the entries of a Python function, a class or an `Annotated[...]`."""
    entries = host.__dict__.get(_ATTRIBUTE)
    if type(entries) is Entries and entries.host_id == id(host):
        return entries
    entries = Entries()
    entries.host_id = id(host)
    try:
        setattr(host, _ATTRIBUTE, entries)
    except (TypeError, AttributeError):  # It is built in or frozen, so nothing is kept.
        return Entries()
    return entries


def slot_for(annotation: Any) -> tuple[Entries, Hashable]:
    """Return where the entry for a type such as `list[Row]` belongs, and its key."""
    named: list[Any] = []
    key = _key(annotation, named)
    # What a module defines lives as long as the module. Anything else must not be kept alive by
    # another, so it has to be the host, and there can be only one.
    local = {id(each): each for each in named if not _is_defined_by_a_module(each)}
    hosts = list(local.values()) or [each for each in named if _is_users_class(each)][:1]
    if not hosts:
        return _shared, key
    if len(hosts) == 1 and (isinstance(hosts[0], type) or hasattr(hosts[0], "__metadata__")):
        return entries_of(hosts[0]), key
    return Entries(), None


def _key(annotation: Any, named: list[Any]) -> Any:
    """Return a key, and list the objects in it. Unlike a type, it tells `A | B` from `B | A`."""
    if type(annotation) in _PLAIN:
        return type(annotation), annotation
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if not arguments:
        named.append(annotation)
        return annotation
    if origin is typing.Annotated:  # Its extras can be anything, so it hosts its own entries.
        named.append(annotation)
        return id(annotation)
    if origin not in (typing.Union, types.UnionType, typing.Literal):
        named.append(origin)
    return origin, *[_key(each, named) for each in arguments]


def _is_defined_by_a_module(thing: Any) -> bool:
    found = sys.modules.get(getattr(thing, "__module__", ""))
    for name in getattr(thing, "__qualname__", getattr(thing, "__name__", "?")).split("."):
        found = getattr(found, name, None)
    return found is thing or thing is type(None)


def _is_users_class(thing: Any) -> bool:
    package = thing.__module__.partition(".")[0]
    return isinstance(thing, type) and package not in sys.stdlib_module_names
