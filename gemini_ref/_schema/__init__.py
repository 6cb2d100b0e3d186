"""Python types and signatures to JSON Schema, JSON back to them, and the one schema checker.

**What is declared is what is checked, and what arrives** (spec/types.md). This holds by design:

- A type's schema and its check are made together, as one `Converter`, so neither can be forgotten.
- A constraint is enforced, or the type is refused. If Google has no keyword for it, the model
  reads it in the description.
- A number is kept as it was written until its type is known, and is refused rather than changed.

There are three ways in: `answers` (JSON output), `functions` (a tool's signature, found with
`wrappers` and `docstrings`) and `declarations` (a tool's dict). A dict goes to `checker`. A type
goes to `describer`, which reads it with `hints` and builds on `converters`, `constraints` and
`pydantic_adapter`. `dialect` makes its schema one that Google takes.

Most programs need few of these files, and `inspect` is slow to import. So those below are loaded
when first used, as in `_schema.answers.read_answer`. Nothing here does I/O, and pydantic is
imported only for a type that uses it.
"""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING

_LATE = ("answers", "checker", "declarations", "delegation", "describer", "functions", "wrappers")

if TYPE_CHECKING:
    from . import answers, checker, declarations, delegation, describer, functions, wrappers
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f".{name}", __name__)
