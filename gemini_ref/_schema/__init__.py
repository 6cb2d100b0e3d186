"""Python types and signatures to JSON Schema, JSON back to them, and the one schema checker.

**What is declared is what is checked, and what arrives** (spec/types.md). This holds by design:

- A type's schema and its check are made together, as one `Converter`, so neither can be forgotten.
- A constraint is enforced, or the type is refused. If Google has no keyword for it, the model
  reads it in the description.
- A number is kept as it was written until its type is known, and is refused rather than changed.

There are three ways in: `answers` (JSON output), `functions` (a tool's signature, found with
`wrappers` and `docstrings`) and `declarations` (a tool's dict). A dict goes to `checker`. A type
goes to `describer`, which reads it with `hints` and builds on `converters`, `constraints` and
`pydantic_adapter`. `cycles` and `dialect` make its schema one that Google takes.

Other folders use `digits` and the names below. Each of those is loaded when it is first used, since
most programs need few of them, and `inspect` is slow to import. Nothing here does I/O, and pydantic
is imported only for a type that uses it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .answers import read_answer as read_answer
    from .checker import UNCHECKED as UNCHECKED
    from .checker import Checker as Checker
    from .declarations import with_declaration as with_declaration
    from .delegation import dumper_for as dumper_for
    from .describer import describe as describe
    from .digits import builtin_number as builtin_number
    from .digits import keep_digits as keep_digits
    from .digits import write_json as write_json
    from .functions import Function as Function
    from .mismatch import Mismatch as Mismatch
    from .subschemas import resolve as resolve
    from .subschemas import types_of as types_of
    from .subschemas import walk as walk
    from .wrappers import marked as marked
else:
    _OFFERED = {
        "answers": "read_answer",
        "checker": "Checker UNCHECKED",
        "declarations": "with_declaration",
        "delegation": "dumper_for",
        "describer": "describe",
        "digits": "builtin_number keep_digits write_json",
        "functions": "Function",
        "mismatch": "Mismatch",
        "subschemas": "resolve types_of walk",
        "wrappers": "marked",
    }

    def __getattr__(name: str) -> object:
        for module, names in _OFFERED.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f".{module}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
