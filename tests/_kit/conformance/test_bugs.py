"""Lints the lists of real bugs, their page in the manual, and the script that checks them."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest
from support import ROOT

from gemini_ref._kit.conformance import cases

KNOWN, FIRST_TRY = (
    json.loads((ROOT / "spec" / "bugs" / name).read_bytes())
    for name in ("bugs.json", "first-try.json")
)
PAGE = (ROOT / "docs" / "bugs.md").read_text("utf-8")


@pytest.mark.parametrize("listed", [KNOWN, FIRST_TRY], ids=["known", "first try"])
def test_each_bug_has_releases_a_link_and_a_case_or_a_reason(listed):
    def number(release):
        return [int(part) for part in release.split(".")]

    names = {case.name for case in cases.load_cases()}
    for client in listed["clients"].values():
        assert (ROOT / "spec" / "adapters" / client["adapter"]).exists()
    for bug in listed["bugs"]:
        prefixes = tuple(listed["clients"][bug["client"]].get("with", [""]))
        assert bug["before"].startswith(prefixes) and bug["after"].startswith(prefixes), bug
        assert number(bug["before"]) < number(bug["after"]), bug
        assert bug["link"].startswith("https://github.com/"), bug
        assert bug["case"] in names if "case" in bug else bug["why"], bug
        assert ("symptom" in bug) == ("case" in bug and "missed" not in bug), bug
        assert not re.search(bug.get("symptom", "x"), ""), bug
    fixes = [(bug["client"], bug["link"], bug.get("entry")) for bug in listed["bugs"]]
    assert len(set(fixes)) == len(fixes)


def test_the_manual_gives_the_figures_and_every_miss():
    def count(bugs, field, value=None):
        return sum(field in bug and value in (None, bug[field]) for bug in bugs)

    known, first = KNOWN["bugs"], FIRST_TRY["bugs"]
    assert f"**{count(first, 'first_try', 'caught')} of {len(first)}**" in PAGE
    assert f"{count(first, 'symptom')} of the {len(first)}" in PAGE
    assert f"**{count(known, 'symptom')} of {len(known)}**" in PAGE
    for client in FIRST_TRY["clients"]:
        own = [bug for bug in first if bug["client"] == client]
        caught = count(own, "first_try", "caught")
        assert f"| {client} | {len(own)} | {caught} | {count(own, 'symptom')} |" in PAGE
    for bug in known + first:
        assert "symptom" in bug or f"[{bug['client']} {bug['after']}]({bug['link']})" in PAGE


@pytest.fixture
def check(monkeypatch):
    """The script, with a client whose release 1 adds up its counts, and release 2 does not."""
    monkeypatch.syspath_prepend(ROOT / "spec" / "bugs")
    script = importlib.import_module("check")
    client = [sys.executable, "-S", str(Path(__file__).with_name("faulty_client.py"))]

    def install(name, entry, releases, scratch, day):
        (scratch / day).mkdir(exist_ok=True)
        return {"1": [*client, "sums-usage"], "2": [*client, "none"]}

    monkeypatch.setattr(script, "install", install)
    return script


def test_a_bug_is_confirmed_only_if_its_case_flips_for_its_reason(check, tmp_path, capsys):
    bug = {"before": "1", "after": "2", "case": "usage-cumulative", "symptom": "usage.generated"}
    bugs = [
        bug,
        {**bug, "symptom": "refused"},
        {**bug, "case": "sse-comment"},
        {**bug, "after": "1"},
        {"before": "1", "after": "2", "case": "sse-comment", "missed": "It cannot be seen."},
        {"before": "1", "after": "2", "why": "It has no case."},
    ]
    assert check.check("small", {}, bugs, tmp_path, show=False) == (1, 3)
    assert [line.split("  ", 2)[2] for line in capsys.readouterr().out.splitlines()] == [
        "confirmed",
        "missed: 1 fails for another reason  (NOT AS RECORDED)",
        "missed: 1 has the status passed  (NOT AS RECORDED)",
        "missed: 1 has the status failed  (NOT AS RECORDED)",
        "missed: 1 has the status passed",
    ]
