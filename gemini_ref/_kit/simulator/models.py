"""What spec/tables/simulator.json says of a model: whose alias it is, and what it refuses."""

import re

from ..._rules.tables import BUNDLED
from .call import Call


def answering_model(call: Call) -> str:
    """Return the `modelVersion` of a call's answer."""
    behind_alias = BUNDLED["simulator"]["aliases"]["models"].get(call.profile.id)
    return call.profile.served_by or behind_alias or call.model


def refuses(call: Call, what: str) -> str | None:
    """If the call's model refuses `what` on its back end, return a sentence that says so."""
    for row in BUNDLED["simulator"]["rows"]:
        is_about_it = row["refuses"] == what and call.backend in row["backends"]
        if is_about_it and re.search(row["pattern"], call.profile.id):
            where = "Vertex" if call.vertex else "the Developer API"
            return f"On {where}, {call.profile.id} refuses {what}. {row.get('note', '')}".strip()
    return None
