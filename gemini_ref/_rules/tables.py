"""The only reader of `spec/tables`, for the client."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Mapping
from typing import Any

from .._errors import InvalidRequest

Table = Mapping[str, Any]
Source = Table | str | os.PathLike[str]

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def spec_path(*names: str) -> str:
    """Return a path under `spec/`: inside the package once installed, beside it in a checkout."""
    inside = os.path.join(_PACKAGE, "spec")
    root = inside if os.path.isdir(inside) else os.path.join(os.path.dirname(_PACKAGE), "spec")
    return os.path.join(root, *names)


class Tables:
    """The rule tables. Each is a JSON file's path or its content; the default is the bundled one.

    `tables["prices"]` gives a table. Treat it as read-only: copy it to change it.
    """

    def __init__(
        self,
        *,
        models: Source | None = None,
        thinking: Source | None = None,
        prices: Source | None = None,
        outcomes: Source | None = None,
    ) -> None:
        given = {"models": models, "thinking": thinking, "prices": prices, "outcomes": outcomes}
        self._own = {name: _load(name, table) for name, table in given.items() if table is not None}

    def __getitem__(self, name: str) -> Table:
        return self._own.get(name) or _bundled(name)


@functools.cache
def _bundled(name: str) -> Table:
    return _read(spec_path("tables", f"{name}.json"))


def _read(path: str | os.PathLike[str]) -> Table:
    try:
        with open(path, "rb") as file:
            table: Table = json.load(file)
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"cannot read the table {os.fspath(path)!r}: {error}") from None
    return table


def _load(name: str, source: Source) -> Table:
    table = _read(source) if isinstance(source, (str, os.PathLike)) else source
    from .table_check import check  # Only a caller's own table needs checking at run time.

    check(name, table)
    return table


BUNDLED = Tables()
