"""The thinking leaf alone. test_leaves.py runs its vectors."""

import pytest
from support import FLASH, table

from gemini_ref import thinking

TABLE = table("thinking")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": None}, "must be a string, not NoneType"),
        ({"model": 1}, "must be a string, not int"),
        ({"level": "some"}, "'some'; use one of off, minimal, low"),
        ({"include_thoughts": "yes"}, "True or False, not 'yes'"),
        ({"force": "both"}, "not 'both'"),
        ({"budget": -2}, "or -1, not -2"),
        ({"budget": True}, "or -1, not True"),
        ({"budget": 1, "level": "low"}, "not both"),
        ({"budget": 1, "force": "level"}, "cannot be forced"),
        ({"table": {**TABLE, "rows": []}}, f"no row for '{FLASH}'"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(thinking.ThinkingError, match=cause):
        thinking.resolve(**{"table": TABLE, "model": FLASH, **arguments})
