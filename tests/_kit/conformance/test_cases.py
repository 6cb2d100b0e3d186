"""Lints the cases and the list of real bugs, and shows that cases catch what they are aimed at."""

import importlib
import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
import vectors
from support import ROOT

from gemini_ref._kit.conformance import cases, patterns, runner

CASES = {case.name: case for case in cases.load_cases()}
RULES = cases.load_rules()
FILES = {
    name: json.loads((ROOT / "spec" / "cases" / f"{name}.json").read_bytes()) for name in CASES
}
BUGS = json.loads((ROOT / "spec" / "bugs" / "bugs.json").read_bytes())
FAULTS = {
    "decodes-each-read": ["sse-split-character"],
    "splits-unicode-lines": ["sse-unicode-line-separators"],
    "chokes-on-comments": ["sse-comment"],
    "ignores-bare-errors": ["sse-bare-error"],
    "accepts-truncation": ["end-clean-without-reason", "end-dropped", "end-empty-body"],
    "discards-finished-answer": ["end-drop-after-stop"],
    "stops-at-first-finish": ["end-early-stop", "end-last-reason-wins", "usage-after-finish"],
    "unknown-reason-is-stop": ["outcome-unknown-reason", "outcome-malformed-call"],
    "leaks-thoughts": ["outcome-thoughts-apart"],
    "sums-usage": ["usage-cumulative"],
    "forgets-thought-tokens": ["usage-thoughts"],
    "drops-empty-signed-part": ["signature-on-empty-text"],
    "drops-signatures": ["signature-on-call", "signature-on-each-step"],
    "drops-call-ids": ["tool-id-echoed"],
    "splits-results": ["tool-parallel-results"],
    "system-as-user": ["request-system"],
    "level-and-budget": ["thinking-level"],
    "retries-400": ["retry-never-400"],
    "key-in-url": ["secret-not-in-url"],
    "echoes-key": ["secret-echoed-in-error"],
    "follows-redirects": ["secret-redirect"],
    "repeats-after-resume": ["long-resume-never-repeats"],
    "appends-partial-output": ["long-hop"],
    "continues-max-tokens": ["long-max-tokens-ends"],
    "last-hop-usage": ["long-usage-sums"],
    "loops-on-same-token": ["long-token-reused"],
}


def faulty_client(fault):
    return [sys.executable, "-S", str(Path(__file__).with_name("faulty_client.py")), fault]


def statuses(fault, names):
    run = runner.run(faulty_client(fault), [CASES[name] for name in names], jobs=1)
    return {result.case.name: result.status for result in run.results}


def test_without_a_fault_the_small_client_passes_all_those_cases():
    names = [name for aimed in FAULTS.values() for name in aimed]
    assert statuses("none", names) == dict.fromkeys(names, "passed")


def test_a_client_that_streams_a_json_array_is_graded_on_all_but_the_framing_of_events():
    names = [name for aimed in FAULTS.values() for name in aimed]
    names += ["sse-large-event", "sse-events-in-one-write", "end-inside-event", "url-stream"]
    about_events = dict.fromkeys(["sse-comment", "sse-bare-error"], "unsupported")
    assert statuses("array", names) == {**dict.fromkeys(names, "passed"), **about_events}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_the_cases_aimed_at_it(fault):
    assert statuses(fault, FAULTS[fault]) == dict.fromkeys(FAULTS[fault], "failed")


def test_each_case_fits_the_schema_and_cites_a_rule_that_can_bear_its_kind():
    schema = jsonschema.Draft202012Validator(
        json.loads((ROOT / "spec" / "case.schema.json").read_bytes())
    )
    features = (ROOT / "spec" / "adapters" / "README.md").read_text("utf-8")
    assert len(CASES) >= 120
    for name, case in CASES.items():
        schema.validate(FILES[name])
        assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", name)
        assert case.kind != "protocol" or RULES[case.rule].basis != "policy", name
        assert all(f"`{feature}`" in features for feature in case.needs), name
        used = set(re.findall(r'"(\$\w+)":', json.dumps([case.receive, case.accept])))
        assert used - {"$ref", "$defs"} <= patterns.OPERATORS, name


def test_no_case_is_a_copy_or_passes_a_client_that_does_nothing():
    assert len({case.about for case in CASES.values()}) == len(CASES)
    assert len(
        {json.dumps([c.call, c.server, c.receive, c.accept]) for c in CASES.values()}
    ) == len(CASES)
    idle = {"outcome": "success", "text": "", "calls": [], "requests": 0, "leaks": []}
    assert [name for name, case in CASES.items() if not runner.judge(case, [], idle)] == []


def test_every_rule_that_shows_over_http_has_a_case():
    assert {case.rule for case in CASES.values()} == {r.id for r in RULES.values() if not r.local}
    assert {rule.basis for rule in RULES.values()} == {"docs", "traffic", "reports", "policy"}
    pages = "".join(path.read_text("utf-8") for path in (ROOT / "spec").glob("*.md"))
    assert len(re.findall(r"\*\*[A-Z]+-\d+\*\*", pages)) == len(RULES)
    for leaf in ("sse", "wire", "thinking", "pricing"):
        assert {vector["rule"] for vector in vectors.load(leaf)} <= RULES.keys()


def test_no_case_demands_a_field_that_an_adapter_may_leave_out():
    """Some outcome of each case must be open to a report with only the fields that it needs."""
    guide = (ROOT / "spec" / "adapters" / "README.md").read_text("utf-8")
    optional = set(re.findall(r"`report\.([a-z_.]+)`", guide))

    def demands(way, path):
        pattern = way
        for key in path.split("."):
            if not isinstance(pattern, dict) or key not in pattern:
                return False
            pattern = pattern[key]
        return bool(patterns.differences(pattern, "" if path == "thoughts" else None))

    assert {"usage", "usage.cached", "error.code", "thoughts"} <= optional
    for name, case in CASES.items():
        asked = {need.removeprefix("report.") for need in case.needs}
        asked |= {path.partition(".")[0] for path in asked}
        for path in optional - asked:
            assert not all(demands(way, path) for way in case.accept), (name, path)


def test_a_client_that_does_not_follow_hops_may_raise_wherever_it_may_pause():
    for name, case in CASES.items():
        ends = {way.get("outcome") for way in case.accept if way.get("requests") == 1}
        if name.startswith("long-") and case.kind != "policy" and "flagged" in ends:
            assert "error" in ends, name


def test_each_bug_names_its_releases_its_source_and_a_case():
    def number(release):
        return [int(part) for part in release.split(".")]

    for client in BUGS["clients"].values():
        assert (ROOT / "spec" / "adapters" / client["adapter"]).exists()
    for bug in BUGS["bugs"]:
        prefixes = tuple(BUGS["clients"][bug["client"]].get("with", [""]))
        assert bug["before"].startswith(prefixes), bug
        assert bug["after"].startswith(prefixes), bug
        assert number(bug["before"]) < number(bug["after"]), bug
        assert bug["link"].startswith("https://github.com/"), bug
        assert bug["case"] in CASES, bug
        assert bug["found"] in ("report", "sweep"), bug
        assert ("symptom" in bug) != ("missed" in bug), bug
        assert not re.search(bug.get("symptom", "x"), ""), bug
    fixes = [(bug["client"], bug["link"], bug.get("entry")) for bug in BUGS["bugs"]]
    assert len(set(fixes)) == len(fixes)


def test_the_manual_gives_the_figures_and_every_miss_of_the_list_of_bugs():
    page = (ROOT / "docs" / "bugs.md").read_text("utf-8")
    missed = [bug for bug in BUGS["bugs"] if "missed" in bug]
    tried = len(BUGS["bugs"])
    assert f"{tried - len(missed)} of {tried}" in page
    for client in BUGS["clients"]:
        own = [bug for bug in BUGS["bugs"] if bug["client"] == client]
        assert f"| {client} | {len(own)} | {sum('symptom' in bug for bug in own)} |" in page
    for bug in missed:
        assert f"[{bug['client']} {bug['after']}]({bug['link']})" in page


def test_a_bug_is_confirmed_only_if_its_case_flips_for_its_reason(monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(ROOT / "spec" / "bugs")
    check = importlib.import_module("check")
    adapters = {"1": faulty_client("sums-usage"), "2": faulty_client("none")}
    monkeypatch.setattr(check, "install", lambda *arguments: adapters)
    bug = {"before": "1", "after": "2", "case": "usage-cumulative", "symptom": "usage.generated"}
    bugs = [
        bug,
        {**bug, "symptom": "refused"},
        {**bug, "case": "sse-comment"},
        {**bug, "after": "1"},
        {"before": "1", "after": "2", "case": "sse-comment", "missed": "It cannot be seen."},
    ]
    assert check.check("small", {}, bugs, tmp_path, show=False) == (1, 3)
    assert [line.split("  ", 2)[2] for line in capsys.readouterr().out.splitlines()] == [
        "confirmed",
        "missed: 1 fails for another reason  (NOT AS RECORDED)",
        "missed: 1 has the status passed  (NOT AS RECORDED)",
        "missed: 1 has the status failed  (NOT AS RECORDED)",
        "missed: 1 has the status passed",
    ]
