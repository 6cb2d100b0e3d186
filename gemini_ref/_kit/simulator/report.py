"""Gathers the findings in any number of requests by rule, for `lint` and `serve --report`."""

import functools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from ..._errors import printable
from ..._rules.tables import spec_files
from .call import Finding, Json
from .server import path_text

# A rule is an item of a list in spec/*.md: "- **SSE-1** (docs) Text", with indented further lines.
_RULE = re.compile(r"^- \*\*([A-Z]+-[0-9]+)\*\* \(.*?\) (.+(?:\n  .+)*)", re.MULTILINE)


@functools.cache
def rule_texts() -> dict[str, str]:
    """Return the text of each rule of the spec by its id, in the order of its page."""
    pages = [page for page in spec_files().iterdir() if re.fullmatch(r"\w.*\.md", page.name)]
    found = _RULE.findall("\n".join(page.read_text("utf-8") for page in pages))
    return {rule: " ".join(text.split()) for rule, text in found}


class Report:
    """What was found so far. It keeps up to `max_places` different findings for each rule."""

    def __init__(self, max_places: int | None = None) -> None:
        self.requests = 0
        self.refused = 0
        self._max_places = max_places
        # By rule: the requests that met it, its findings by place and reason, and those not kept.
        self._requests: Counter[str] = Counter()
        self._findings: dict[str, dict[tuple[str, str], Json]] = {}
        self._left_out: Counter[str] = Counter()

    def add(self, origin: str, findings: Sequence[Finding]) -> bool:
        """Count one request, named by `origin`. Return whether it showed anything new."""
        self.requests += 1
        self.refused += any(finding.refused for finding in findings)
        self._requests.update({finding.rule for finding in findings})
        news = False
        for finding in findings:
            kept = self._findings.setdefault(finding.rule, {})
            where, reason = path_text(finding.path), finding.reason
            if (where, reason) in kept:
                continue
            if len(kept) == self._max_places:
                self._left_out[finding.rule] += 1
            else:
                kept[where, reason] = {"where": where, "reason": reason, "first_in": origin}
                news = True
        return news

    def as_json(self) -> Json:
        """Return the report as data: refusals first, in the order of their rules."""
        texts = rule_texts()
        rules = [
            {
                "rule": rule,
                "effect": "refused" if rule.startswith("REFUSE-") else "ignored",
                "text": texts[rule],
                "requests": self._requests[rule],
                "findings": list(self._findings[rule].values()),
                "left_out": self._left_out[rule],
            }
            for rule in sorted(self._findings, key=list(texts).index)
        ]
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
                lines.append("  " + printable(line))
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
        if self._findings:
            lines.append(f"{_requests(self.requests)} checked; Google would refuse {self.refused}.")
        else:
            lines.append(f"{_requests(self.requests)} checked; nothing found.")
        return "\n".join(lines)


def _requests(count: int) -> str:
    return "1 request" if count == 1 else f"{count} requests"
