"""Gathers the findings in any number of requests by rule, for `lint` and `serve --report`."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..._rules.tables import spec_files
from .call import Finding, Json
from .server import path_text

_RULE = re.compile(r"^- \*\*([A-Z]+-[0-9]+)\*\* \(.*?\) (.+(?:\n  .+)*)", re.MULTILINE)


@dataclass
class _Group:
    refused: bool
    requests: int = 0
    places: dict[tuple[str, str], str] = field(default_factory=dict)  # Where each was first seen.
    left_out: int = 0


class Report:
    """What was found so far. It keeps up to `max_places` different findings for each rule."""

    def __init__(self, max_places: int | None = None) -> None:
        self.requests = 0
        self.refused = 0
        self._max_places = max_places
        self._groups: dict[str, _Group] = {}

    def add(self, origin: str, findings: Iterable[Finding]) -> bool:
        """Count one request, named by `origin`. Return whether it showed anything new."""
        findings = list(findings)
        self.requests += 1
        self.refused += any(finding.refused for finding in findings)
        for rule, refused in {finding.rule: finding.refused for finding in findings}.items():
            self._groups.setdefault(rule, _Group(refused)).requests += 1
        news = False
        for finding in findings:
            group = self._groups[finding.rule]
            place = (path_text(finding.path), finding.reason)
            if place in group.places:
                continue
            if len(group.places) == self._max_places:
                group.left_out += 1
            else:
                group.places[place] = origin
                news = True
        return news

    def as_json(self) -> Json:
        """Return the report as data: refusals first, in the order of their rules."""
        page = spec_files("refusals.md").read_text("utf-8")
        texts = {rule: " ".join(text.split()) for rule, text in _RULE.findall(page)}
        rules = []
        for rule in sorted(self._groups, key=list(texts).index):
            group = self._groups[rule]
            findings = [
                {"where": where, "reason": reason, "first_in": origin}
                for (where, reason), origin in group.places.items()
            ]
            rules.append(
                {
                    "rule": rule,
                    "effect": "refused" if group.refused else "ignored",
                    "text": texts[rule],
                    "requests": group.requests,
                    "findings": findings,
                    "left_out": group.left_out,
                }
            )
        return {"format": 1, "requests": self.requests, "refused": self.refused, "rules": rules}

    def as_text(self) -> str:
        """Return the report for a person to read."""
        lines = []
        for group in self.as_json()["rules"]:
            effect = "refused" if group["effect"] == "refused" else "silently ignored"
            if self.requests > 1:
                effect += f" in {_requests(group['requests'])}"
            lines.append(f"{group['rule']}: {effect}")
            for finding in group["findings"]:
                line = ": ".join(filter(None, [finding["where"], finding["reason"]]))
                if self.requests > 1:
                    line += f" [{finding['first_in']}]"
                # The line quotes a client's keys and values, which must not break it up.
                lines.append("  " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))
            if group["left_out"]:
                lines.append(f"  and {group['left_out']} more")
            lines += textwrap.wrap(
                f"Rule: {group['text']}",
                width=100,
                initial_indent="    ",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            lines.append("")
        if self._groups:
            lines.append(f"{_requests(self.requests)} checked; Google would refuse {self.refused}.")
        else:
            lines.append(f"{_requests(self.requests)} checked; nothing found.")
        return "\n".join(lines)


def _requests(count: int) -> str:
    return "1 request" if count == 1 else f"{count} requests"
