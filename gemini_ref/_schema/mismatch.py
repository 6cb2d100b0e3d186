"""How a JSON value does not fit its type or its schema, and where."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from .._errors import ToolError

MAX_PROBLEMS = 8  # More would help nobody, and the model pays to read them.


class Misfit(NamedTuple):
    """One way in which a value does not fit."""

    text: str  # Such as "must be a list".
    path: str = ""  # Such as ".rows[3]".
    private: str = ""  # The message of an exception in the application's code.

    def inside(self, step: str | int) -> Misfit:
        """Return the problem as seen from the object or list that has this key or index."""
        is_name = isinstance(step, str) and step.isidentifier()
        return self._replace(path=(f".{step}" if is_name else f"[{step!r}]") + self.path)


class Mismatch(ValueError):
    """A JSON value does not fit.

    On its way out it collects the path to the value, and `about` then puts it into words.
    """

    def __init__(self, *problems: Misfit | str) -> None:
        self.problems = [Misfit(each) if isinstance(each, str) else each for each in problems]

    def inside(self, step: str | int) -> None:
        """Add a key or an index to the start of each path."""
        self.problems = [each.inside(step) for each in self.problems]


@contextlib.contextmanager
def about(subject: str, *, with_private: bool = False) -> Iterator[None]:
    """Word any `Mismatch` that leaves the block, for a value that is called `subject`."""
    try:
        yield
    except RecursionError:
        raise Mismatch(f"{subject} nests too deeply") from None
    except Mismatch as mismatch:
        lines = []
        for text, path, private in dict.fromkeys(mismatch.problems):
            reason = f": {private}" if with_private and private else ""
            lines.append(f"{subject}{path} {text}{reason}")
        if len(lines) > MAX_PROBLEMS:
            lines[MAX_PROBLEMS:] = ["and more"]
        mismatch.args = ("; ".join(lines),)
        raise


def refusal(error: BaseException) -> Misfit:
    """Return the problem that the application's own check raised. RESULT-2: it may be private."""
    if isinstance(error, ToolError):
        return Misfit(f"is not valid: {error}")
    return Misfit(f"is not valid ({type(error).__name__})", private=str(error))
