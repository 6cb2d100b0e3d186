"""Finds the files of `spec/`, and loads the rule tables: the bundled ones, or a caller's own."""

from __future__ import annotations

import copy
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import InvalidRequest

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

Table = Mapping[str, Any]
Given = Table | str | os.PathLike[str]


def spec_files(*names: str) -> Traversable:
    """Return a file or folder under `spec/`: inside the package once installed, else beside it.

    The package may be in a zip, so use only `/`, `name`, `is_dir`, `is_file`, `iterdir` and the
    `read_*`s.
    """
    package: Any = Path(__file__).absolute().parents[1]
    if not package.is_dir():
        from importlib import resources  # Slow to import, and needed only in a zip.

        package = resources.files(__name__.rsplit(".", 2)[0])
    found: Traversable = package / "spec"
    if not found.is_dir():
        found = package.parent / "spec"
    return found.joinpath(*names)


class Tables:
    """The rule tables that a client goes by: `models`, `thinking`, `prices` and `outcomes`.

    Give each of your own as the path of a JSON file, or as its content. With `"extends": "bundled"`
    its rows are added to ours, and win. It is checked and copied here, so a slip in it raises
    `InvalidRequest` at once. `tables["prices"]` gives a whole table, which is read-only.
    """

    def __init__(
        self,
        *,
        models: Given | None = None,
        thinking: Given | None = None,
        prices: Given | None = None,
        outcomes: Given | None = None,
    ) -> None:
        given = {"models": models, "thinking": thinking, "prices": prices, "outcomes": outcomes}
        self._own = {name: _load(name, table) for name, table in given.items() if table is not None}

    def __getitem__(self, name: str) -> Table:
        return self._own.get(name) or _bundled(name)


def check_tables(tables: object) -> None:
    """Refuse a `tables=` argument that is not a `Tables`, such as a path or a bare table."""
    if not isinstance(tables, Tables):
        raise InvalidRequest(
            f"tables must be a Tables, such as Tables(prices=path), not {type(tables).__name__}"
        )


@functools.cache
def _bundled(name: str) -> Table:
    try:
        table: Table = json.loads(spec_files("tables", f"{name}.json").read_bytes())
    except OSError as error:
        raise InvalidRequest(
            f"cannot read the bundled {name} table ({error}); "
            "a copy of this package needs the folder spec/tables inside it"
        ) from None
    return table


def _load(name: str, source: Given) -> Table:
    from .table_check import checked  # Only a caller's own table needs checking at run time.

    table = _read(source) if isinstance(source, (str, os.PathLike)) else source
    return copy.deepcopy(checked(name, table))


def _read(path: str | os.PathLike[str]) -> Any:
    try:
        with open(path, "rb") as file:  # Given bytes, `json` allows for a BOM, and for UTF-16.
            return json.load(file, object_pairs_hook=without_repeats)
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"cannot read the table {os.fspath(path)!r}: {error}") from None


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. Left to itself, `json` keeps the last of two equal keys in silence."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key!r} is given twice, as {fields[key]!r:.60} and {value!r:.60}")
        fields[key] = value
    return fields


BUNDLED = Tables()
