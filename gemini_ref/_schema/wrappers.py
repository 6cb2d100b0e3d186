"""Looks through the partials, methods and decorators around a tool, down to its parameters."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from . import hints

# Attributes of a marked function. `functools.wraps` copies them, so a decorator does not undo them.
_MARKS = "__gemini_ref_marks__"
_MARKER = "__gemini_ref_marker__"  # The code of the function that only carries the marks.
_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def marked(tool: Callable[..., Any], **marks: Any) -> Callable[..., Any]:
    """Return a function that calls `tool`, and whose marks `Unwrapped` finds."""

    def marker(*args: Any, **kwargs: Any) -> Any:
        return tool(*args, **kwargs)

    inner = Unwrapped(tool)
    marker.__name__, marker.__doc__ = inner.name, inner.doc
    functools.update_wrapper(marker, tool, assigned=("__module__", "__qualname__"), updated=())
    vars(marker).update({_MARKS: marks, _MARKER: marker.__code__})
    return marker


class Unwrapped:
    """What lies between a tool and the code that has its parameters.

    A tool may be a partial of a method of a decorated function, in any order. This looks through
    those layers on every request, so it only gathers what is cheap to read.
    """

    name: Any = None  # TYPE-10: the outermost layer that has a name or a docstring wins.
    doc: Any = None
    core: Any = None  # The innermost layer.
    host: Any = None  # The outermost function or class. It runs, and holds the cache.
    marks: Mapping[str, Any] = {}  # What `manual` and `from_schema` have said.
    by_position = False  # A decorator would not find the arguments if they came by keyword.
    validates = False  # One layer is pydantic's `validate_call`.
    has_fields = False  # The core is a class whose fields are its parameters.
    is_model = False  # That class is pydantic's.
    # For each layer that binds arguments: how many by position, and the names of the others.
    bound: tuple[tuple[int, tuple[str, ...]], ...] = ()
    facts: tuple[Any, ...] = ()  # The objects that the parameters are read from.

    def __init__(self, tool: Any) -> None:
        layer = tool
        while layer is not None:
            self.core = layer
            if _MARKS in getattr(layer, "__dict__", ()):
                self.marks = {**vars(layer)[_MARKS], **self.marks}
            layer = self._function(layer) if type(layer) is FunctionType else self._other(layer)

    def _function(self, function: Any) -> Any:
        """Take note of a plain function. Return the next layer, or None."""
        self.name = self.name or function.__name__
        self.doc = self.doc or function.__doc__
        attributes, code = function.__dict__, function.__code__
        if attributes.get(_MARKER) is code:
            return function.__wrapped__
        self.host = self.host or function
        signature = attributes.get("__signature__")
        # A decorator's function that names its own parameters is called with those.
        if "__wrapped__" in attributes and code.co_flags & _TAKES_ANYTHING and not signature:
            self._decorator(function)
            return function.__wrapped__
        try:
            annotations = function.__annotations__
        except NameError:  # From Python 3.14, for a name that exists only for type checkers.
            annotations = {"": function.__annotate__}
        self.facts = (code, signature, function.__doc__, function.__defaults__)
        self.facts += (*annotations, *annotations.values())
        if defaults := function.__kwdefaults__:
            self.facts += (*defaults, *defaults.values())
        return None

    def _decorator(self, wrapper: Any) -> None:
        """Take note of how a function with `*args` or `**kwargs` wants to be called."""
        code, module = wrapper.__code__, wrapper.__globals__.get("__name__", "")
        if module.startswith("pydantic."):
            self.validates = True
        if code.co_flags & inspect.CO_VARARGS:
            takes_keywords = code.co_flags & inspect.CO_VARKEYWORDS
            names_some = code.co_argcount > sum(count for count, _ in self.bound)
            is_singledispatch = module == "functools" and "dispatch" in vars(wrapper)
            if not takes_keywords or names_some or is_singledispatch:
                self.by_position = True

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
        self.doc = self.doc or _written_doc(layer)
        if isinstance(layer, type):
            return self._class(layer)
        if getattr(layer, "__signature__", None):
            self.facts = (layer.__signature__,)
            return None
        if hasattr(layer, "__wrapped__"):  # Such as what `functools.cache` returns.
            return layer.__wrapped__
        call = getattr(layer, "__call__", None)  # noqa: B004
        return call if isinstance(call, (MethodType, FunctionType)) else None

    def _class(self, kind: Any) -> Any:
        self.host = self.host or kind
        self.is_model = hasattr(kind, "__pydantic_validator__")
        self.has_fields = self.is_model or hints.is_record(kind)
        if self.has_fields:
            return None
        for constructor in (kind.__init__, kind.__new__):
            if isinstance(constructor, FunctionType):
                self.bound += ((1, ()),)
                return constructor
        return None


def _written_doc(thing: Any) -> Any:
    """Return the docstring of a class or an object, unless Python made it up.

    That of a dataclass is its signature, with every default, and one of those may be a key.
    """
    kind = thing if isinstance(thing, type) else type(thing)
    if str(thing.__doc__).startswith(f"{kind.__name__}("):
        return None
    return thing.__doc__
